// Asks for a redraw after each spell in which the app was idle and in view.
//
// A request that crosses a change of page names the old page, and Streamlit then blanks the new
// one. Its own timer does that. This one holds back after a click, which may be on the menu, and
// while the server has marked the page as leaving (see session.go).
const HOLD_SECONDS = 3;

export default function ({ data, parentElement, setTriggerValue }) {
  parentElement.stop?.();
  const app = document.querySelector("[data-test-script-state]");
  let timer;

  function wait(seconds) {
    clearTimeout(timer);
    timer = setTimeout(tick, 1000 * seconds);
  }

  function tick() {
    const idle = app.dataset.testScriptState === "notRunning" && !app.querySelector(".mp-leaving");
    if (!idle || document.hidden) return wait(data.seconds);
    setTriggerValue("tick", true);
    wait(2 * data.seconds); // in case the run is over before the app shows it as running
  }

  const hold = () => wait(HOLD_SECONDS);
  const runs = new MutationObserver(() => wait(data.seconds));
  runs.observe(app, { attributeFilter: ["data-test-script-state"] });
  const listening = new AbortController();
  for (const name of ["click", "popstate"]) {
    window.addEventListener(name, hold, { capture: true, signal: listening.signal });
  }
  wait(data.seconds);

  parentElement.stop = () => {
    clearTimeout(timer);
    runs.disconnect();
    listening.abort();
  };
  return parentElement.stop;
}
