// Posts files and folders straight to the API. The browser streams them from disk, and they never
// pass through Streamlit, whose own uploader holds each file in the server's memory.

async function filesUnder(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [[entry.fullPath.slice(1), file]];
  }
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) return found.flat();
    found.push(...(await Promise.all(batch.map(filesUnder))));
  }
}

const named = (files) => [...files].map((file) => [file.webkitRelativePath || file.name, file]);
const megabytes = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export default function ({ data, parentElement, setTriggerValue }) {
  const find = (selector) => parentElement.querySelector(selector);
  const zone = find(".zone");
  zone.classList.toggle("large", data.large);
  find("strong").textContent = data.title;
  find("small").textContent = data.hint;
  find('[data-opens="folder"]').hidden = !data.folders;

  function show({ sending = false, error = "" }) {
    find(".choose").hidden = sending;
    find(".sending").hidden = !sending;
    find("p").hidden = !error;
    find("p").textContent = error;
  }

  function send(files) {
    if (!find(".sending").hidden) return;
    if (files.length === 0) return show({ error: "There are no files in that folder." });
    const body = new FormData();
    for (const [path, file] of files) body.append("files", file, path);
    const request = new XMLHttpRequest();
    request.responseType = "json";
    request.upload.onprogress = ({ loaded, total }) => {
      find("progress").value = loaded / total;
      find('[role="status"]').textContent =
        `${megabytes.format(loaded / 1e6)} of ${megabytes.format(total / 1e6)} MB`;
    };
    request.onload = () => {
      const { id, detail } = request.response ?? {};
      show({ error: id ? "" : detail ?? `The studio answered ${request.status}. Try again.` });
      if (id) setTriggerValue("uploaded", id);
    };
    request.onerror = () =>
      show({ error: "The upload was cut off, and nothing was kept. Check the connection and try again." });
    request.onabort = () => show({});
    find(".cancel").onclick = () => request.abort();
    find("progress").removeAttribute("value");
    find('[role="status"]').textContent = "Uploading";
    show({ sending: true });
    request.open("POST", data.url);
    request.send(body);
  }

  for (const button of parentElement.querySelectorAll("[data-opens]")) {
    const input = find(`input[name="${button.dataset.opens}"]`);
    button.onclick = () => input.click();
    input.onchange = () => {
      send(named(input.files));
      input.value = "";
    };
  }
  zone.ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  zone.ondragleave = () => zone.classList.remove("over");
  zone.ondrop = (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    if (entries.length === 0) return send(named(event.dataTransfer.files));
    Promise.all(entries.map(filesUnder)).then(
      (found) => send(found.flat()),
      (error) => show({ error: `The browser could not read those files: ${error.message}` }),
    );
  };
}
