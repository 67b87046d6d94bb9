// Shows HTML from our templates, and reports which [data-pick] element was chosen.
export default function ({ data, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".mp-picker");
  if (root.shown !== data.html) {
    const focused = root.contains(document.activeElement) && document.activeElement.dataset.pick;
    const scrolled = root.firstElementChild?.scrollTop ?? 0;
    root.innerHTML = root.shown = data.html;
    root.firstElementChild.scrollTop = scrolled;
    if (focused) root.querySelector(`[data-pick="${CSS.escape(focused)}"]`)?.focus();
  }
  root.onclick = (event) => {
    const chosen = event.target.closest("[data-pick]");
    const newTab = event.target.closest("a") && (event.ctrlKey || event.metaKey || event.shiftKey);
    if (!chosen || newTab) return;
    event.preventDefault();
    setTriggerValue("picked", chosen.dataset.pick);
  };
  root.onkeydown = (event) => {
    if (event.key === "Enter" && event.target.matches("tr")) event.target.click();
  };
}
