# Stands in for the public postgres image, as far as docker-compose.yml relies on it.
FROM modelport-stand-in-debian
RUN mkdir /etc/postgresql-common \
    && echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.conf \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql-15 \
    && install -d -m 700 -o postgres -g postgres /var/lib/postgresql/data
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/data LANG=C.UTF-8
COPY entrypoint /
USER postgres
STOPSIGNAL SIGINT
ENTRYPOINT ["sh", "/entrypoint"]
