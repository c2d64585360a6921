// The buttons that change a job or one of its tasks. The server says which the viewer may use.
import { post } from "./api.js";
import { h } from "./dom.js";
import { taskCount } from "./job_facts.js";
import * as p from "./parts.js";

export function jobButtons(job, actions, page) {
  const total = taskCount(job);
  const rerun = (state) => {
    const text = `Rerun ${p.count(job.counts[state], `${state} task`)}`;
    return { text, verb: "retry", query: { state }, question: state === "cancelled" && `${text} of job ${job.id}?` };
  };
  const whole = total > 1 ? `Rerun all ${p.count(total, "task")}` : "Rerun";
  const kinds = {
    hold: { text: "Hold", verb: "hold" },
    release: { text: job.held_by ? "Release" : "Release held tasks", verb: "release" },
    "rerun-failed": rerun("failed"),
    "rerun-cancelled": rerun("cancelled"),
    rerun: { text: whole, verb: "retry", question: `${whole}${total > 1 ? " of" : ""} job ${job.id}?` },
    cancel: { text: "Cancel job", verb: "cancel", question: `Cancel job ${job.id}?` },
  };
  return actions.map((each) => button(job, kinds[each], page));
}

export function taskButtons(job, { name, group, actions }, page) {
  const question = group.state === "succeeded" && `Task ${name} has succeeded. Run it again?`;
  const kinds = { hold: { verb: "hold" }, release: { verb: "release" }, rerun: { verb: "retry", question } };
  const words = (action) => ({ text: p.sentence(action), label: `${p.sentence(action)} ${name}` });
  return actions.map((each) => button(job, { ...kinds[each], ...words(each), query: { task: name } }, page));
}

function button(job, { text, label, verb, query, question }, page) {
  async function onclick() {
    if (question && !confirm(question)) return;
    document.querySelector("main").focus({ preventScroll: true });
    page.kept.isActing = true;
    page.draw();
    await page.act(() => post(`/v1/jobs/${job.id}/${verb}`, query));
    page.kept.isActing = false;
    page.draw();
  }
  const disabled = page.kept.isActing || page.isLoading;
  return h("button", { onclick, disabled, key: `${verb} ${query?.state}`, class: verb === "cancel" && "danger", "aria-label": label }, text);
}
