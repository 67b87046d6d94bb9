// Downloads a file once for each turn: this also runs again when the theme changes.
export default function ({ data, parentElement }) {
  if (parentElement.turn === data.turn) return;
  parentElement.turn = data.turn;
  Object.assign(document.createElement("a"), { href: data.url, download: data.name }).click();
}
