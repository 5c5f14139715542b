// The ways to hand files to a page.

import { on } from "./dom.js";

// Calls `choose` with the files that are picked in `input`, or dropped or pasted on `area`.
export function takeFiles(input, area, choose) {
  const highlight = (isOver) => input.parentElement.classList.toggle("dragging", isOver);
  on(input, "change", () => {
    const files = [...input.files];
    input.value = ""; // So that choosing the same file again starts afresh.
    return choose(files);
  });
  on(area, "paste", (event) => choose([...event.clipboardData.files]));
  on(area, "dragover", () => highlight(true));
  on(area, "dragleave", () => highlight(false));
  on(area, "drop", (event) => {
    highlight(false);
    return choose([...event.dataTransfer.files]);
  });
}

// Otherwise the browser would leave the page to show a dropped file.
for (const type of ["dragover", "drop"]) on(document, type, (event) => event.preventDefault());
