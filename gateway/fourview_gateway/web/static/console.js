// Keeps the page current, sends its buttons' requests, and uploads dropped files.

const REFRESH_MS = 2000;
const OFFLINE = "The gateway does not answer. What is shown may be out of date.";
const message = document.getElementById("message");

async function refresh() {
  try {
    const response = await fetch(location.href);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-live]")) {
      const latest = fresh.getElementById(part.id);
      if (!latest) return response.status === 404 ? location.reload() : say(OFFLINE);
      if (latest.isEqualNode(part)) continue;
      const focused = document.activeElement.id;
      part.replaceWith(latest);
      document.getElementById(focused)?.focus();
      if (part.id === "heading") loadSimilar();
    }
    if (message.textContent === OFFLINE) say("");
  } catch {
    say(OFFLINE);
  }
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, REFRESH_MS);
}

// Apart from the page, which need not wait for the model.
async function loadSimilar() {
  const section = document.getElementById("similar");
  if (!section) return;
  const text = await (await fetch(section.dataset.from)).text();
  section.replaceChildren(...(new DOMParser().parseFromString(text, "text/html").getElementById("similar")?.children ?? []));
}

function say(text) {
  message.textContent = text;
}

async function press({ method, url, confirm: question, then }) {
  if (question && !confirm(question)) return;
  const response = await fetch(url, { method });
  if (!response.ok) return say((await response.json()).detail);
  if (then) return location.assign(then);
  say("");
  await refresh();
}

// Returns why the file was refused, if it was.
async function store(file) {
  const boundary = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const response = await fetch("/dicom-web/studies", {
    method: "POST",
    headers: { "Content-Type": `multipart/related; type="application/dicom"; boundary=${boundary}` },
    body: new Blob([`--${boundary}\r\nContent-Type: application/dicom\r\n\r\n`, file, `\r\n--${boundary}--\r\n`]),
  });
  if (response.status === 200) return null;
  const answer = await response.json();
  return answer.detail ?? answer["00081198"].Value[0]["00000902"].Value[0];
}

async function upload(files) {
  const refusals = [];
  for (const [index, file] of files.entries()) {
    say(`Sending file ${index + 1} of ${files.length}`);
    const reason = await store(file).catch(() => "the gateway does not answer");
    if (reason) refusals.push(`${file.name}: ${reason}`);
  }
  say([`Stored ${files.length - refusals.length} of ${files.length} files.`, ...refusals.slice(0, 10)].join("\n"));
  await refresh();
}

async function filesIn(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const files = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    for (const child of batch) files.push(...(await filesIn(child)));
  }
  return files;
}

document.addEventListener("click", ({ target }) => target.dataset.url && press(target.dataset).catch(() => say(OFFLINE)));
document.addEventListener("change", ({ target }) => {
  if (target.type === "file") upload([...target.files]).then(() => (target.value = ""));
});
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
});
document.addEventListener("dragleave", () => document.body.classList.remove("dropping"));
document.addEventListener("drop", async (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => (item.webkitGetAsEntry() ? filesIn(item.webkitGetAsEntry()) : [item.getAsFile()]));
  if (items.length) await upload((await Promise.all(found)).flat());
});
loadSimilar();
if (document.querySelector("main [data-live]")) setTimeout(keepRefreshing, REFRESH_MS);
