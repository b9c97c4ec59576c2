// Trace ids in what people type and paste. Each function gives all 32 digits, or nothing.

const tidy = (text: string) => text.trim().toLowerCase().replaceAll('"', "");

/** The full id in a text: alone, with a UUID's dashes, or in a `traceparent`. */
export function fullTraceId(text: string): string | undefined {
  const digits = /^(?:00([\da-f]{32})[\da-f]{18}|([\da-f]{32}))$/.exec(
    tidy(text).replaceAll("-", ""),
  );
  return digits?.[1] ?? digits?.[2];
}

/** The id in a text that is meant as one, which may lack its leading zeros. */
export function givenTraceId(text: string): string | undefined {
  return fullTraceId(text) ?? /^[\da-f]{12,31}$/.exec(tidy(text))?.[0].padStart(32, "0");
}

/** The id in a text that may be anything. A short one needs a letter, as a number is no id. */
export function likelyTraceId(text: string): string | undefined {
  return /^(?!\d+$)[\da-f]{16}$/.test(tidy(text)) ? givenTraceId(text) : fullTraceId(text);
}
