// Signs in, polls the service, and says when it is lost. show.js and charts.js do the drawing.
import { drawCharts, MAX_CHARTED } from "./charts.js";
import { byId, isFailing, setText, show, timeOf } from "./show.js";

const POLL_MS = 2000;
const CATCH_UP_MS = 250; // between polls, while the service is still reading its log
const TIMEOUT_MS = 5000;
const STALE_MS = POLL_MS + TIMEOUT_MS + 1000;
// Unlike a cookie, sessionStorage is not shared with the other ports of this host.
const SECRET = "leakgauge-secret";

let figures = null; // the latest that arrived
let arrivedAt = 0;
let chosenClients = null; // for the charts. Until the operator chooses, the service does.
let latestPoll = 0;
let nextPoll;

async function request(method, path, parameters) {
  const reply = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
    method,
    headers: { Authorization: `Bearer ${sessionStorage.getItem(SECRET)}` },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (reply.ok) return reply.json();
  const { error } = await reply.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? `status ${reply.status}`), { status: reply.status });
}

function causeOf(error) {
  if (error.status) return `The service says: ${error.message}.`;
  if (error.name === "TimeoutError") return "The service does not answer.";
  return "The service cannot be reached.";
}

async function poll() {
  clearTimeout(nextPoll);
  const thisPoll = ++latestPoll;
  if (!sessionStorage.getItem(SECRET)) return askForSecret("");
  const parameters = [
    ["period", byId("period").value],
    ["prefix", byId("prefix").value.trim()],
  ];
  // The empty name tells the service that a choice was made, even one of no client.
  if (chosenClients) parameters.push(...["", ...chosenClients].map((name) => ["chart", name]));
  let wait = POLL_MS;
  try {
    const fresh = await request("GET", "figures", parameters);
    if (thisPoll !== latestPoll) return;
    showLive(fresh);
    if (!fresh.is_complete) wait = CATCH_UP_MS;
  } catch (error) {
    if (thisPoll !== latestPoll) return;
    if (error.status === 401) return secretRefused();
    showLost(`${causeOf(error)} This page keeps trying.`);
  }
  nextPoll = setTimeout(poll, wait);
}

function showLive(fresh) {
  figures = fresh;
  arrivedAt = Date.now();
  if (byId("sign-in").contains(document.activeElement)) document.activeElement.blur();
  byId("sign-in").hidden = byId("lost").hidden = true;
  byId("figures").hidden = byId("sign-out").hidden = false;
  byId("figures").classList.remove("stale");
  const [tone, state] = isFailing(figures)
    ? ["failing", "Live, but requests are failing"]
    : ["live", "Live"];
  byId("connection").className = tone;
  setText(byId("connection"), `${state}, as of ${timeOf(figures.now)}`);
  show(figures, MAX_CHARTED);
  drawCharts(figures);
}

function showLost(cause) {
  let message = `Not live. ${cause}`;
  if (figures) message += ` The figures below are from ${timeOf(figures.now)}.`;
  setText(byId("lost"), message);
  byId("lost").hidden = false;
  byId("figures").classList.add("stale");
  byId("connection").className = "";
  setText(byId("connection"), "Not live");
  document.title = "Not live · leakgauge";
  for (const button of byId("clients").querySelectorAll("button")) button.disabled = true;
}

function secretRefused() {
  sessionStorage.removeItem(SECRET);
  const wasSignedIn = figures && byId("sign-in").hidden;
  if (wasSignedIn)
    showLost("The service has a new secret, as it does after a restart. Sign in again.");
  if (!figures) byId("lost").hidden = true;
  askForSecret(
    wasSignedIn ? "" : "The service does not accept that secret. It may have restarted.",
  );
}

function askForSecret(complaint) {
  byId("sign-in").hidden = false;
  setText(byId("refused"), complaint);
  byId("secret").focus();
}

function signIn(secret) {
  // No secret has other characters, and a header could not carry them.
  if (!/^[!-~]+$/.test(secret)) return secretRefused();
  sessionStorage.setItem(SECRET, secret);
  poll();
}

/** Signs in with the secret of a printed link, and takes it out of the address bar. */
function start() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (secret === null) return poll();
  history.replaceState(null, "", location.pathname);
  signIn(secret);
}

async function lift(client) {
  const isDryRun = figures.service.is_dry_run;
  const question = isDryRun
    ? `Clear the dry run's mark on ${client}?`
    : `Lift the block on ${client}? It can then query the model again.`;
  if (!confirm(question)) return;
  const subject = `The ${isDryRun ? "mark" : "block"} on ${client}`;
  let outcome;
  try {
    const { lifted } = await request("POST", "lift", { client });
    outcome = lifted ? `${subject} is lifted.` : `${subject} had already been lifted.`;
  } catch (error) {
    outcome = `${subject} may still be there. ${causeOf(error)}`;
  }
  setText(byId("outcome"), outcome);
  byId("outcome").focus();
  poll();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const secret = byId("secret").value.trim();
  byId("secret").value = "";
  signIn(secret);
});
byId("sign-out").addEventListener("click", () => {
  sessionStorage.removeItem(SECRET);
  location.reload();
});
byId("clients").addEventListener("click", ({ target }) => {
  if (target.matches("button")) lift(target.closest("tr").dataset.client);
});
byId("clients").addEventListener("change", () => {
  const ticked = byId("clients").querySelectorAll("tr:has(:checked)");
  chosenClients = [...ticked].map((row) => row.dataset.client);
  poll();
});
byId("period").addEventListener("change", poll);
byId("prefix").addEventListener("input", poll);
window.addEventListener("hashchange", start);

// A browser pauses a hidden tab, and a computer sleeps. Neither makes a poll fail.
function checkAge() {
  const looksLive = figures && byId("lost").hidden;
  if (looksLive && Date.now() - arrivedAt > STALE_MS) showLost("This page was paused.");
}
setInterval(checkAge, 1000);
document.addEventListener("visibilitychange", () => {
  checkAge();
  if (!document.hidden && sessionStorage.getItem(SECRET)) poll();
});

byId("unencrypted").hidden = window.isSecureContext;
setText(byId("secret-file"), `~/.local/state/leakgauge/*-${location.port}.token`);
start();
