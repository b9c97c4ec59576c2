// Alerts as text.

import type { Schema } from "../api/types";
import { type Format, amount, duration, percent } from "./quantity";

type Labels = Record<string, string>;

export const FORMATS: Record<Schema<"Unit">, Format> = {
  number: amount,
  ratio: percent,
  milliseconds: duration,
};

export function serviceOf({ labels }: Schema<"Alert">): string | undefined {
  return labels.service ?? labels.service_name ?? labels.job;
}

export function headingOf(alert: Schema<"Alert">): string {
  return [serviceOf(alert), alert.labels.alertname].filter(Boolean).join(": ");
}

export function spell(labels: Labels): string {
  return Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");
}

/** The labels that an alert's heading leaves out. */
export function otherLabels(alert: Schema<"Alert">): string {
  const others = Object.entries(alert.labels).filter(
    ([name, value]) => !["alertname", "exception"].includes(name) && value !== serviceOf(alert),
  );
  return spell(Object.fromEntries(others));
}

export function figuresOf({ value, threshold, unit }: Schema<"Alert">): string {
  const format = FORMATS[unit];
  const parts = [
    value !== null && `value ${format(value)}`,
    threshold !== null && `threshold ${format(threshold)}`,
  ];
  return parts.filter(Boolean).join(", ");
}
