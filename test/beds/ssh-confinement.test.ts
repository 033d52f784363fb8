import { expect, test } from "vitest";
import { team } from "../support/team.ts";
import { host, labUser } from "./bed.ts";

test("one who is no longer an admin is kept out of a cluster with an admin's settings, and can remove it", async () => {
  const { url, user, laptop, ok, adminToken } = await team(labUser([await host()]));
  const ann = laptop((await user("ann", "admin")).token);
  const mirror = ["--config", `runtime.miniforge_mirror=${url}/conda`];
  await ann.ok(["launch", "-y", "-c", "plain", "true"]);
  await ann.ok(["launch", "-y", "-c", "strong", ...mirror, "true"]);
  await ok(adminToken, "POST", "/api/users/ann", { role: "user" });

  expect((await ann.ok(["exec", "plain", "echo $((6 * 7))"])).stdout).toContain("42");
  for (const command of [
    ["exec", "strong", "true"],
    ["launch", "-y", "-c", "strong", "true"],
  ]) {
    const { code, stderr } = await ann.run(command);
    expect(stderr).toContain("was launched with `runtime.miniforge_mirror`, so only an admin");
    expect(code).not.toBe(0);
  }
  await ann.ok(["down", "-y", "plain", "strong"]);
});
