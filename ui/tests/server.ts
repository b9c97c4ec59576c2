// Gives each test the real server, on a directory and ports of its own.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test as base, expect } from "@playwright/test";

const BINARY = process.env.CLIFFLESS_TEST_BINARY ?? "../target/debug/cliffless";
const PATHS = { resourceSpans: "traces", resourceLogs: "logs", resourceMetrics: "metrics" };

export class Server {
  /** The dashboard's. */
  url = "";
  private directory = mkdtempSync(join(tmpdir(), "cliffless-"));
  private child?: ReturnType<typeof spawn>;

  constructor(private flags: string[]) {}

  /** After a stop, it takes the same port again. */
  async start() {
    const address = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const places = ["--data-dir", this.directory, "--http-addr", address];
    const flags = [...places, "--grpc-addr", "127.0.0.1:0", ...this.flags];
    const child = spawn(BINARY, flags, { env: {}, stdio: ["ignore", "pipe", "ignore"] });
    this.child = child;
    for await (const line of createInterface(child.stdout)) {
      if (line.startsWith("Browse:")) return void (this.url = line.split(/ +/)[1]);
    }
    throw new Error(`${BINARY} served no dashboard`);
  }

  async stop() {
    if (this.child?.kill("SIGKILL")) await once(this.child, "exit");
    this.child = undefined;
  }

  async remove() {
    await this.stop();
    rmSync(this.directory, { recursive: true });
  }

  async send(...requests: object[]) {
    for (const request of requests) {
      const response = await fetch(`${this.url}v1/${PATHS[Object.keys(request)[0]]}`, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(request),
      });
      expect([response.status, await response.json()]).toEqual([200, {}]);
    }
  }
}

export const test = base.extend<{ flags: string; server: Server; open: (at?: string) => unknown }>({
  flags: ["", { option: true }],
  server: async ({ flags }, use) => {
    const server = new Server(flags.split(" ").filter(Boolean));
    await server.start();
    await use(server);
    await server.remove();
  },
  // Whatever a test does, the page must not throw, break its policy or ask another host.
  open: async ({ page, server }, use) => {
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on(
      "console",
      (line) => /Content.Security.Policy|Trusted/.test(line.text()) && faults.push(line.text()),
    );
    page.on(
      "request",
      (request) => request.url().startsWith(server.url) || faults.push(request.url()),
    );
    await use((at = "") => page.goto(`${server.url}#/${at}`));
    expect(faults).toEqual([]);
  },
});

export { expect };
