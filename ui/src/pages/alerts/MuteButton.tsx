import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { isAdmin } from "../../api/session";
import { useChange } from "../../api/useChange";
import { Complaint } from "../../parts/forms";

const DURATIONS = [
  ["1h", "1 hour"],
  ["8h", "8 hours"],
  ["1d", "1 day"],
  ["7d", "1 week"],
] as const;

/** Mutes the alerts that have `labels`, for a time that it then asks for. */
export function MuteButton(props: {
  labels: Record<string, string>;
  title?: string;
}): VNode | null {
  const { labels, title = "Mute" } = props;
  const [isOpen, setOpen] = useState(false);
  const change = useChange();
  if (!isAdmin.value) return null;
  const mute = (duration: string) =>
    change.send("POST", "mutes", { labels, duration }, () => setOpen(false));
  return (
    <div class="buttons">
      <button aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        {title}
        {isOpen && " for:"}
      </button>
      {isOpen &&
        DURATIONS.map(([duration, words]) => (
          <button key={duration} disabled={change.busy} onClick={() => mute(duration)}>
            {words}
          </button>
        ))}
      <Complaint of={change} />
    </div>
  );
}
