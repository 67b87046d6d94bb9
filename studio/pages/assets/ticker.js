// Asks for a redraw after each spell in which the app was idle and in view.
//
// A request that crosses a change of page names the old page, and Streamlit then blanks the new
// one. Its own timer does that. This one is silent once the user has asked for another page, and
// session.arrive drops a request that crosses a change which the server makes.
const OTHER_PAGE = 'a[data-testid$="NavLink"]:not([aria-current="page"]), [data-testid="stLogoLink"]';
const LEAVING_SECONDS = 10;

export default function ({ data, parentElement, setTriggerValue }) {
  parentElement.stop?.();
  const app = document.querySelector("[data-test-script-state]");
  let timer;

  function wait(seconds) {
    clearTimeout(timer);
    timer = setTimeout(tick, 1000 * seconds);
  }

  function tick() {
    const leaving = performance.now() < parentElement.silentUntil;
    const idle = app.dataset.testScriptState === "notRunning";
    if (idle && !leaving && !document.hidden) setTriggerValue("tick", true);
    wait(data.seconds + 1); // the end of a run cuts this short
  }

  const leave = () => (parentElement.silentUntil = performance.now() + 1000 * LEAVING_SECONDS);
  const runs = new MutationObserver(() => wait(data.seconds));
  runs.observe(app, { attributeFilter: ["data-test-script-state"] });
  const listening = new AbortController();
  const early = { capture: true, signal: listening.signal };
  window.addEventListener("popstate", leave, early);
  window.addEventListener("click", ({ target }) => target.closest(OTHER_PAGE) && leave(), early);
  wait(data.seconds);

  parentElement.stop = () => {
    clearTimeout(timer);
    runs.disconnect();
    listening.abort();
  };
  return parentElement.stop;
}
