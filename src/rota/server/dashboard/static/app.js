// Signs in, finds the page for the address, and keeps it up to date.
// A page has `load(page)`, `draw(data, page)`, and perhaps `everyS`.
import { get, Refusal, signIn, signOut } from "./api.js";
import { clusterPage, nodePage } from "./cluster.js";
import { h, patch } from "./dom.js";
import { eventsPage } from "./events.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { empty, href, sentence, withCode } from "./parts.js";
import { queuesPage } from "./queues.js";
import { usagePage } from "./usage.js";

const TABS = { cluster: clusterPage, queues: queuesPage, jobs: jobsPage, usage: usagePage, events: eventsPage };
const DETAILS = { jobs: jobPage, nodes: nodePage };
const EVERY_S = 2;

let page, caller, signInProblem;

function open() {
  const [, path, query] = location.hash.match(/^(?:#\/)?([^?]*)\??(.*)$/);
  const [first, id] = path.split("/");
  const kinds = id ? DETAILS : TABS;
  const tab = Object.hasOwn(kinds, first) ? first : "cluster";
  const isNew = page?.path !== path;
  if (isNew) {
    page?.leaving.abort();
    const kind = tab === first ? kinds[tab] : clusterPage;
    // `kept` is the page's own, for as long as it is open.
    page = { kind, tab, path, id, leaving: new AbortController(), kept: {}, draw, refresh, go };
    document.title = `${[sentence(tab), id].filter(Boolean).join(" ")} · rota`;
  }
  page.query = Object.fromEntries(new URLSearchParams(query));
  draw();
  if (isNew && caller) document.querySelector("main").focus({ preventScroll: true }), scrollTo(0, 0);
  refresh();
}

function go(query) {
  history.replaceState(null, "", href(page.path, query));
  open();
}

async function refresh() {
  const asked = page;
  const turn = (asked.turn = Symbol());
  clearTimeout(asked.timer);
  let data, problem;
  try {
    caller ??= await get("/v1/info");
    data = await asked.kind.load(asked);
  } catch (error) {
    problem = error;
  }
  if (asked !== page || turn !== asked.turn) return;
  Object.assign(page, { data: data ?? page.data, problem });
  draw();
  const everyS = (!problem && page.kind.everyS) || EVERY_S;
  if (problem?.status !== 401) {
    page.timer = setTimeout(() => asked === page && !document.hidden && refresh(), 1000 * everyS);
  }
}

function draw() {
  const { problem, data, kind } = page;
  if (problem?.status === 401) {
    caller = undefined;
    const why = signInProblem ? withCode(sentence(signInProblem)) : "For a link that signs you in, run ";
    patch(document.body, [h("main.signed-out", h("h1", "You are signed out"), empty(why, !signInProblem && "rota ui"))]);
    return;
  }
  const said = problem instanceof Refusal ? withCode(sentence(problem.message)) : withCode("The server cannot be reached. If it has restarted, run `rota ui` again.");
  const alert = h("p.alert", { role: "alert", hidden: !problem }, problem && said);
  patch(document.body, [header(), h("main", { tabindex: -1 }, alert, h("div", { key: page.path }, data && kind.draw(data, page)))]);
}

function header() {
  const current = page.tab === "nodes" ? "cluster" : page.tab;
  const tabs = Object.keys(TABS).map((name) => h("a", { href: href(name), "aria-current": name === current && "page" }, sentence(name)));
  return h(
    "header",
    h("span.brand", h("img", { src: "/ui/static/icon.svg", alt: "" }), "rota"),
    h("nav", { "aria-label": "Pages" }, tabs),
    h("span.dim", caller?.name),
    h("button.plain", { onclick: () => signOut().finally(refresh) }, "Sign out"),
  );
}

async function start() {
  const code = location.hash.match(/^#code=(\w+)/)?.[1];
  if (code) {
    history.replaceState(null, "", href("cluster"));
    caller = signInProblem = undefined;
    await signIn(code).catch((error) => (signInProblem = error.message));
  }
  open();
}

addEventListener("hashchange", start);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
start();
