// Where a running job's Python processes are. Reading them is work for the nodes, so it waits to be asked for.
import { get } from "./api.js";
import { h } from "./dom.js";
import * as p from "./parts.js";

export function stacksCard(job, task, page) {
  const { kept } = page;
  const shown = kept.stacks?.task === task ? kept.stacks : undefined;
  async function onclick() {
    kept.isReadingStacks = true;
    page.draw();
    await page.act(async () => {
      const lines = await get(`/ui/data/jobs/${job.id}/stacks`, { task }, { patienceS: 60 });
      kept.stacks = { task, lines, at: p.now() };
    });
    kept.isReadingStacks = false;
    page.draw();
  }
  const about = shown ? `Read at ${p.moment(shown.at)}. The rarest place is first.` : "If it seems to hang, see where each of its Python processes is. The job is not disturbed.";
  const text = kept.isReadingStacks ? "Reading…" : shown ? "Read again" : "Show stacks";
  return p.card(
    "Stacks",
    shown && h("pre.stacks", { tabindex: 0, role: "region", "aria-label": "Stacks" }, shown.lines.join("\n")),
    h("p.below", h("span.dim", about), h("button", { onclick, disabled: kept.isReadingStacks }, text)),
  );
}
