/** The endpoint under which the server gathers the 404s that no route matched. */
export const UNMATCHED = "(unmatched)";

export const UNMATCHED_NOTE = "404s on paths that match no route, as from a scanner";
