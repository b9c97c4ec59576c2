import type { VNode } from "preact";
import { leave, session } from "../api/session";
import logo from "../logo.svg";
import { Select } from "../parts/filters/fields";
import { INTERVALS, refresh } from "../state/refresh";
import { to } from "../state/route";
import { isDark, switchTheme, token } from "../state/stored";
import { Icon } from "./Icon";
import { TimePicker } from "./TimePicker";
import { TraceJump } from "./TraceJump";

export interface Section {
  path: string;
  title: string;
  /** Going there forgets the chosen service. */
  ofAllServices?: boolean;
}

const REFRESHES = INTERVALS.map((interval) => [interval, `Auto: ${interval}`] as const);

export function Bar({ sections, current }: { sections: Section[]; current?: Section }): VNode {
  const link = ({ path, ofAllServices }: Section) => to(path, ofAllServices ? { service: "" } : {});
  return (
    <header class="bar">
      <a class="brand" href={to("", { service: "" })}>
        <img src={logo} alt="" width={22} height={22} />
        Cliffless
      </a>
      <nav aria-label="Pages">
        {sections.map((section) => (
          <a key={section.path} href={link(section)} aria-current={section === current && "page"}>
            {section.title}
          </a>
        ))}
      </nav>
      <TraceJump />
      <div class="time">
        <TimePicker />
        <Icon name="refresh" label="Refresh" onClick={() => refresh(true)} />
        <Select name="refresh" label="Auto-refresh" options={[["", "Auto: off"], ...REFRESHES]} />
      </div>
      <div class="account">
        <Icon
          name={isDark.value ? "sun" : "moon"}
          label={isDark.value ? "Light theme" : "Dark theme"}
          onClick={switchTheme}
        />
        {(token.value ?? session.value?.signed_in) && (
          <Icon name="leave" label="Sign out" onClick={() => void leave()} />
        )}
      </div>
    </header>
  );
}
