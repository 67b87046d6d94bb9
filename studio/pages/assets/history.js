// Streamlit changes page in two steps, first the query and then the path, and puts both in the
// browser's history. Back would then lead to the old page with the new one's query, so the second
// step replaces the first.
export default function () {
  let halfway = null;
  history.pushState = (state, unused, address) => {
    const next = new URL(address, location.href);
    const samePage = next.pathname === location.pathname;
    const second = halfway === location.href && !samePage && next.search === location.search;
    History.prototype[second ? "replaceState" : "pushState"].call(history, state, unused, address);
    halfway = samePage ? next.href : null;
  };
}
