// The page that searches and keeps a gallery.

import { watch } from "./api.js";
import { takeFiles, takePasted } from "./chooser.js";
import { $, counted, offerViews } from "./dom.js";
import { choose, refresh, search } from "./probe.js";
import { showSubjects } from "./subjects.js";

let nTemplates = 0;

takeFiles($("file"), document, (files) => document.querySelector("dialog[open]") || choose(files));
takePasted(choose);
watch(async (held) => {
  $("summary").textContent =
    `${counted(held.n_subjects, "subject")}, ${counted(held.n_templates, "template")}`;
  document.body.classList.toggle("read-only", !held.may_change);
  offerViews($("view"), [...held.views, ...Object.keys(held.templates)]);
  // Someone who was erased must leave the screen at once. Neither is awaited, since a video's
  // search is long, and changes must still be noticed meanwhile.
  if (held.n_templates < nTemplates) search();
  else refresh();
  nTemplates = held.n_templates;
  await showSubjects();
});
