import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import { fullTraceId, givenTraceId, likelyTraceId } from "../format/traceId";
import { to } from "../state/route";

/** The id that a paste means. In another field a short one is text, as it may be a span's id. */
function pastedId({ target, clipboardData }: ClipboardEvent): string | undefined {
  const text = clipboardData?.getData("text") ?? "";
  if (!(target instanceof HTMLInputElement)) return likelyTraceId(text);
  if (target.matches(".jump")) return givenTraceId(text);
  return target.matches("[data-literal]") ? undefined : fullTraceId(text);
}

function open(id: string | undefined): boolean {
  if (id) location.hash = to(`traces/${id}`);
  return id !== undefined;
}

/** Opens a trace whose id is typed here, or pasted anywhere that does not want it as text. */
export function TraceJump(): VNode {
  useEffect(() => {
    const onPaste = (event: ClipboardEvent) => {
      if (open(pastedId(event))) event.preventDefault();
    };
    document.addEventListener("paste", onPaste);
    return () => document.removeEventListener("paste", onPaste);
  }, []);

  const onEnter = (input: HTMLInputElement) => {
    if (open(givenTraceId(input.value))) input.value = "";
    else input.setCustomValidity("A trace id has 32 or 16 hexadecimal digits.");
    input.reportValidity();
  };
  return (
    <input
      class="jump"
      aria-label="Trace id"
      placeholder="Paste a trace id"
      spellcheck={false}
      onInput={(event) => event.currentTarget.setCustomValidity("")}
      onKeyDown={(event) => {
        if (event.key === "Enter") onEnter(event.currentTarget);
      }}
    />
  );
}
