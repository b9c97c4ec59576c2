import type { VNode } from "preact";
import { param, to } from "../../state/route";
import { Active } from "./Active";
import "./alerts.css";
import { Channels } from "./Channels";
import { RulePage } from "./RulePage";
import { Rules } from "./Rules";

const TABS = [
  ["", "Alerts"],
  ["rules", "Rules"],
  ["channels", "Channels"],
] as const;

function pageOf(tab: string): VNode {
  if (tab === "rule") return <RulePage key={param("id")} />;
  return tab === "rules" ? <Rules /> : tab === "channels" ? <Channels /> : <Active />;
}

export function Alerts({ tab }: { tab: string }): VNode {
  const current = tab === "rule" ? "rules" : tab;
  return (
    <div class="page alerts">
      <h1 class="unseen">Alerts</h1>
      <nav class="sections buttons" aria-label="Alerting">
        {TABS.map(([path, title]) => (
          <a
            key={path}
            class="button"
            href={to(path ? `alerts/${path}` : "alerts")}
            aria-current={path === current && "page"}
          >
            {title}
          </a>
        ))}
      </nav>
      {pageOf(tab)}
    </div>
  );
}
