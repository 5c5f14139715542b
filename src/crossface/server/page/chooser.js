// Choosing files: by the file input, by dropping them or by pasting them.

import { counted, on } from "./dom.js";

export const nameOf = (files) =>
  files.length > 1 ? `${counted(files.length, "file")}, taken as one person` : files[0].name;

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
