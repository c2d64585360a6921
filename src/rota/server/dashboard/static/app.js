// Signs in, finds the page for the address, and keeps it up to date.
// A page has `load(page)`, `draw(data, page)`, and perhaps `everyS`.
// While `page.isLoading`, its data is of an earlier query, and only its heading and choices are shown.
import { Refusal, session, signIn, signOut, whoAmI } from "./api.js";
import { clusterPage, nodePage } from "./cluster.js";
import { h, patch } from "./dom.js";
import { eventsPage } from "./events.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { clock, href, moment, sentence, withCode } from "./parts.js";
import { queuesPage } from "./queues.js";
import { usagePage } from "./usage.js";

const TABS = { cluster: clusterPage, queues: queuesPage, jobs: jobsPage, usage: usagePage, events: eventsPage };
const DETAILS = { jobs: jobPage, nodes: nodePage };
const EVERY_S = 2;
const STALE_AFTER_S = 15;
const HOW_TO_SIGN_IN = "For a link that signs you in, run `rota ui`.";
const UNANSWERED = "The server did not answer, so that may not have been done.";
const HOW_TO_RECOVER = "This page recovers by itself when the server is back. If it does not, its port has changed: run `rota ui`.";
const noSuchPage = { load: () => Promise.reject(new Refusal(404, "the dashboard has no such page")) };

// All of these belong to one session, and go when it does.
let page, caller, ownSession, note;

const secondsSince = (time) => (Date.now() - time) / 1000;
const isOutage = (problem) => Boolean(problem) && !(problem instanceof Refusal && problem.status < 500 && problem.status !== 421);

function open() {
  const [, path, query] = location.hash.match(/^(?:#\/?)?([^?]*)\??(.*)$/);
  const [tab, id, ...rest] = (path || "cluster").split("/");
  const kinds = id ? DETAILS : TABS;
  const isNew = page?.path !== path;
  if (isNew) {
    if (page && caller) note = undefined;
    page?.leaving.abort();
    const kind = Object.hasOwn(kinds, tab) && !rest.length ? kinds[tab] : noSuchPage;
    // `kept` is the page's own, for as long as it is open.
    page = { kind, tab, path, id, leaving: new AbortController(), kept: {}, draw, refresh, go, act };
    document.title = `${[sentence(tab), id].filter(Boolean).join(" ")} · rota`;
  }
  if (query !== page.search) Object.assign(page, { search: query, query: Object.fromEntries(new URLSearchParams(query)), isLoading: true });
  draw();
  if (isNew && caller) document.querySelector("main").focus({ preventScroll: true }), scrollTo(0, 0);
  refresh();
}

/** Forgets all that was shown, so that nobody sees what another person's session loaded. */
function startAfresh(why) {
  page?.leaving.abort();
  [page, caller, ownSession, note] = [undefined, undefined, session(), why];
  open();
}

function go(query) {
  history.replaceState(null, "", href(page.path, query));
  open();
}

/** Does what a button is for. If that fails, a note says why for as long as the page is open. */
async function act(action) {
  note = undefined;
  try {
    await action();
  } catch (error) {
    note = error instanceof Refusal ? sentence(error.message) : UNANSWERED;
  }
  await refresh();
}

/** With `isRoutine`, a page that is slow to load only checks that the server is there, until it is due. */
async function refresh(isRoutine) {
  if (ownSession !== session()) return startAfresh();
  if (!ownSession) return draw();
  const asked = page;
  const turn = (asked.turn = Symbol());
  const began = Date.now();
  const isDue = !isRoutine || asked.problem || asked.isLoading || began >= asked.dueAt;
  clearTimeout(asked.timer);
  let data, problem;
  try {
    const who = caller && !isRoutine ? caller : await whoAmI();
    if (asked === page) caller = who;
    if (isDue) data = await asked.kind.load(asked);
  } catch (error) {
    problem = error;
  }
  if (asked !== page || turn !== asked.turn) return;
  if (problem?.status === 401) return endSession();
  if (isDue) page.dueAt = began + 1000 * Math.max(page.kind.everyS ?? 0, 5 * secondsSince(began));
  if (!isOutage(problem)) {
    if (isOutage(page.problem) && note === UNANSWERED) note = undefined;
    Object.assign(page, { answeredAt: Date.now(), isLoading: false, data: problem ? undefined : (data ?? page.data) });
  }
  page.problem = problem;
  draw();
  page.timer = setTimeout(() => asked === page && !document.hidden && refresh(true), 1000 * EVERY_S);
}

function endSession() {
  if (ownSession !== session()) return startAfresh();
  signOut();
  // With no caller yet, a note can only be about the link that was just followed.
  startAfresh((!caller && note) || `Your session has ended. It lasts 12 hours, or until your token is revoked. ${HOW_TO_SIGN_IN}`);
}

async function leave() {
  const told = signOut();
  startAfresh();
  if (!(await told) && !session()) {
    note = `This browser has forgotten your session. The server could not be told, and will end it within 12 hours. ${HOW_TO_SIGN_IN}`;
    draw();
  }
}

function draw() {
  if (ownSession !== session()) return startAfresh();
  if (!ownSession) {
    return patch(document.body, [h("main.signed-out", h("h1", "You are signed out"), h("p", withCode(note ?? HOW_TO_SIGN_IN)))]);
  }
  const { problem, data, kind, answeredAt, isLoading } = page;
  const isStale = isOutage(problem) || secondsSince(answeredAt) > STALE_AFTER_S;
  clock.stoppedAt = isStale ? answeredAt : undefined;
  const content = problem && !isOutage(problem) ? refusal(problem) : data && kind.draw(data, page);
  patch(document.body, [
    h("div.top", header(), h("div", { role: "alert" }, isStale && outage(problem, !isLoading && data && answeredAt), note && notice())),
    h(
      "main",
      { tabindex: -1, class: isStale && "stale", "aria-busy": isLoading && "true" },
      h("div.page", { key: page.path }, content),
      isLoading && h("p.loading", { role: "status" }, "Loading…"),
    ),
  ]);
}

function outage(problem, since) {
  const what = !problem ? "Updating…" : problem instanceof Refusal ? `${sentence(problem.message)}.` : "The server is not answering.";
  const age = since ? ` What you see is out of date: it is from ${moment(since / 1000)}.` : "";
  return h("p.alert", withCode(`${what}${age}${problem ? ` ${HOW_TO_RECOVER}` : ""}`));
}

const notice = () => h("p.alert", withCode(note), h("button.plain", { onclick: () => ((note = undefined), draw()) }, "Dismiss"));

function refusal({ status, message }) {
  const said = status === 400 ? "The dashboard does not understand this address." : `${sentence(message)}.`;
  const back = Object.hasOwn(TABS, page.tab) ? page.tab : "cluster";
  return h("section.card.empty", h("h1", "Nothing to show"), h("p", withCode(said)), h("a", { href: href(back) }, `Go to ${sentence(back)}`));
}

function header() {
  const current = page.tab === "nodes" ? "cluster" : page.tab;
  const tabs = Object.keys(TABS).map((name) => h("a", { href: href(name), "aria-current": name === current && "page" }, sentence(name)));
  return h(
    "header",
    h("span.brand", h("img", { src: "/ui/static/icon.svg", alt: "" }), "rota"),
    h("nav", { "aria-label": "Pages" }, tabs),
    h("span.dim", caller?.name),
    h("button.plain", { onclick: leave }, "Sign out"),
  );
}

async function follow(event) {
  // The address may have changed again by the time that its event arrives.
  const { hash } = event ? new URL(event.newURL) : location;
  const code = hash.match(/^#code=(\w*)/)?.[1];
  if (code === undefined) return page ? open() : startAfresh();
  if (hash === location.hash) history.replaceState(null, "", (event && new URL(event.oldURL).hash) || href("cluster"));
  try {
    await signIn(code);
    startAfresh();
  } catch (error) {
    const why = error instanceof Refusal ? sentence(error.message) : "The server did not answer, so the link did not work; run `rota ui` for another";
    startAfresh(`${why}.`);
  }
}

addEventListener("hashchange", follow);
// By the second click of a double-click, another button may be where the first was.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.stopPropagation(), { capture: true });
for (const name of ["storage", "pageshow"]) addEventListener(name, () => page && ownSession !== session() && startAfresh());
document.addEventListener("visibilitychange", () => document.hidden || !page || (draw(), refresh()));
follow();
