import { get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

const STATES = ["waiting", "running", "succeeded", "failed", "cancelled"];
const FILTERS = ["name", "user", "queue", "state"];

export const jobsPage = {
  load: (page) => get("/ui/data/jobs", page.query),
  draw({ jobs, leaves, has_more }, page) {
    const { before, ...filters } = page.query;
    const isFiltered = before || FILTERS.some((key) => filters[key]);
    const rows = jobs.map((job) => [
      p.jobLink(job.id),
      h("a.clipped", { href: p.href(`jobs/${job.id}`), tabindex: -1, title: job.name }, job.name),
      job.user,
      [p.swatch(leaves.indexOf(job.queue)), p.short(job.queue)],
      p.badge(job.held_by && job.state === "waiting" ? "held" : job.state),
      tasks(job),
      p.moment(job.submitted_at),
      job.started_at && p.duration((job.ended_at ?? p.now()) - job.started_at),
      h("span.why", { title: job.reason }, p.withCode(job.reason)),
    ]);
    return [
      h("div.heading", h("h1", "Jobs"), form(filters, leaves, page)),
      h(
        "section.card",
        rows.length
          ? p.table(["Job", "Name", "User", "Queue", "State", "Tasks#", "Submitted", "Ran for#", "Why"], rows)
          : p.empty(...(isFiltered ? ["No job matches."] : ["There are no jobs yet. Try ", "rota run -- hostname"])),
      ),
      h(
        "nav.pages",
        { "aria-label": "Pages of jobs" },
        h("a", { href: p.href("jobs", filters), hidden: !before }, "← Newest"),
        h("a", { href: p.href("jobs", { ...filters, before: jobs.at(-1)?.id }), hidden: !has_more }, "Older →"),
      ),
    ];
  },
};

function tasks({ counts, state, started_at }) {
  const total = p.sum(Object.values(counts), Number);
  const shown = counts[state === "running" ? "running" : "succeeded"];
  return total === 1 || !started_at ? p.number(total) : `${p.number(shown)} / ${p.number(total)}`;
}

function form(filters, leaves, page) {
  const bound = (key) => ({
    "aria-label": p.sentence(key),
    value: filters[key] ?? "",
    oninput: (event) => page.go({ ...filters, [key]: event.target.value }),
  });
  const text = (key, placeholder) => h("input", { type: "search", placeholder, maxlength: 200, ...bound(key) });
  const menu = (key, values) =>
    h("select", bound(key), h("option", { value: "" }, `Any ${key}`), values.map((value) => h("option", { value }, p.short(value))));
  const queues = [...new Set([...leaves, filters.queue].filter(Boolean))];
  return h("div.filters", { role: "search" }, text("name", "Name or id"), text("user", "User"), menu("queue", queues), menu("state", STATES));
}
