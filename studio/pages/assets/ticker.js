// Asks for a redraw now and then, but only while the app is idle and in view. Streamlit's own
// timer also fires during a change of page, and its request for the old page blanks the new one.
export default function ({ data, parentElement, setTriggerValue }) {
  clearInterval(parentElement.timer);
  parentElement.timer = setInterval(() => {
    const idle = document.querySelector('[data-test-script-state="notRunning"]');
    if (idle && !document.hidden) setTriggerValue("tick", true);
  }, 1000 * data.seconds);
  return () => clearInterval(parentElement.timer);
}
