import { get } from "./api.js";
import { h } from "./dom.js";
import { stateBadge } from "./job_facts.js";
import * as p from "./parts.js";
import { queueTag } from "./queue_tag.js";

const STATES = ["waiting", "held", "running", "succeeded", "failed", "cancelled"];
const FILTERS = ["name", "user", "queue", "state"];

export const jobsPage = {
  load: (page) => get("/ui/data/jobs", page.query),
  draw({ jobs, leaves, has_more }, page) {
    const filters = p.firstPage(page.query, "before");
    const isFiltered = page.query.before || FILTERS.some((key) => filters[key]);
    const rows = jobs.map((job) => [
      p.jobLink(job.id),
      h("a.clipped", { href: p.href(`jobs/${job.id}`), tabindex: -1, title: job.name }, job.name),
      stateBadge(job),
      job.user,
      queueTag(job.queue, leaves),
      tasks(job),
      p.moment(job.submitted_at),
      job.started_at && p.duration(job.ran_s),
      job.reason && h("span.why", { title: job.reason }, p.withCode(job.reason)),
    ]);
    return [
      h("div.heading", h("h1", "Jobs"), form(filters, leaves, page)),
      h(
        "section.card",
        rows.length
          ? p.table(["Job", "Name", "State", "User", "Queue", "Tasks#", "Submitted", "Ran for#", "Why"], rows)
          : p.empty(...(isFiltered ? ["No job matches."] : ["There are no jobs yet. Try ", "rota run -- hostname"])),
      ),
      p.pages(page, "before", has_more && jobs.at(-1).id, ["Newest", "Newer", "Older"]),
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
