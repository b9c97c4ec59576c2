import type { VNode } from "preact";
import type { Schema } from "../api/types";
import { useQuery } from "../api/useQuery";
import { counted } from "../format/quantity";
import { sentence } from "../parts/Loaded";
import { MINUTE } from "../state/range";
import { to } from "../state/route";

const TITLES: Record<Schema<"NoticeKind">, string> = {
  shorter_retention: "The retention has been shortened",
  lower_cap: "The cap on the disk has been lowered",
  clock_jump: "The clock has jumped",
  restored: "Restored rows will soon expire",
  disk_filling: "The disk is filling up",
  history_cut_short: "History is being cut short",
  background_failure: "Background work is failing",
};

/** Warns on every page of what makes all answers incomplete, or puts rows at risk. */
export function Health(): VNode {
  const { data } = useQuery("status", {}, { poll: MINUTE });
  return (
    <>
      {data?.not_ready && (
        <div class="notice bad" role="alert">
          <p>
            <b>New telemetry is being refused.</b> {sentence(data.not_ready.message)}{" "}
            {sentence(data.not_ready.remedy)}
          </p>
        </div>
      )}
      {data?.notices.map(({ kind, message }) => (
        <div key={message} class="notice warn" role="status">
          <p>
            <b>{TITLES[kind]}.</b> {sentence(message)}{" "}
            {kind === "history_cut_short" && <a href={to("system")}>See who sends what</a>}
          </p>
        </div>
      ))}
      {data?.replica?.error && (
        <div class="notice warn" role="status">
          <p>
            <b>The replica is failing, and lacks {counted(data.replica.lag_rows, "row")}.</b>{" "}
            {data.replica.error}
          </p>
        </div>
      )}
      {!!data?.damaged.length && (
        <div class="notice warn" role="status">
          <p>
            <b>Answers leave out {counted(data.damaged.length, "damaged partition")}.</b>{" "}
            <a href={to("system")}>See which times are missing</a>
          </p>
        </div>
      )}
    </>
  );
}
