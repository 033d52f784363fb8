import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { neededActions } from "../../../src/providers/azure/permissions.ts";
import { proxyFor } from "../../../src/providers/vm/requests.ts";
import { azureAccount, onAzure } from "../../support/azure/account.ts";
import { ROOT, SUBSCRIPTION } from "../../support/azure/stand-in.ts";
import { failureOf } from "../../support/conformance.ts";
import { writeFiles } from "../../support/scratch.ts";

const OTHER_SUBSCRIPTION = "99999999-2222-4333-8444-555555555555";

test("Azure is enabled by a login, with no restart and no call", async () => {
  const { azure, provider, config, folder, logIn } = await onAzure();
  rmSync(join(folder, "azureProfile.json"));
  expect(await provider.places(config)).toEqual([]);
  expect(await provider.check(config)).toMatchObject({
    enabled: false,
    failures: [{ next: expect.stringContaining("az login") }],
  });
  logIn();
  expect(await provider.places(config)).toEqual(["azure"]);
  expect(await provider.places({ azure: { capabilities: ["storage"] } })).toEqual([]);
  expect(await provider.account(config)).toBe(SUBSCRIPTION);
  vi.stubEnv("AZURE_SUBSCRIPTION_ID", OTHER_SUBSCRIPTION);
  expect(await provider.account(config)).toBe(OTHER_SUBSCRIPTION);
  expect(azure.requests).toEqual([]);
});

test("a token that is rejected is reloaded once, and a new login is picked up", async () => {
  const { azure, plan, logIn } = await onAzure();
  const cluster = await plan();
  await cluster.list();
  azure.validTokens = new Set(["second-token"]);
  const failure = await failureOf(cluster.list());
  expect(failure).toMatchObject({ class: "auth", scope: { place: "cloud" } });
  expect(JSON.stringify(failure)).not.toContain("first-token");
  expect(azure.requests).toHaveLength(3);
  logIn({ token: "second-token" });
  expect(await cluster.list()).toEqual([]);
});

test.each([
  ["a CLI that is logged out", ({ logIn }) => logIn({ token: "" }), /az login/],
  ["a login that has expired", ({ logIn }) => logIn({ token: "AADSTS700082: expired" }), /AADSTS700082/],
  ["another tenant's subscription", ({ logIn }) => logIn({ id: OTHER_SUBSCRIPTION }), /SubscriptionNotFound/],
  ["a national cloud", ({ logIn }) => logIn({ environmentName: "AzureChinaCloud" }), /AzureChinaCloud/],
  ["a damaged profile", ({ folder }) => writeFiles(folder, { "azureProfile.json": "{" }), /damaged/],
  ["a name for an ID", () => vi.stubEnv("AZURE_SUBSCRIPTION_ID", "research"), /not the ID/],
  [
    "a missing registration",
    ({ azure }) => azure.unregistered.add("Microsoft.Network"),
    /register .*Microsoft.Network/,
  ],
  [
    "a Contributor",
    ({ azure }) => azure.notActions.push("Microsoft.Authorization/*/Write"),
    /roleAssignments\/write/,
  ],
])("the check explains %s", async (_name, arrange, explanation) => {
  const cloud = await onAzure();
  arrange(cloud);
  const { enabled, failures } = await cloud.provider.check(cloud.config);
  expect(enabled).toBe(false);
  expect(failures).toMatchObject([{ next: expect.any(String) }]);
  expect(JSON.stringify(failures)).toMatch(explanation);
});

test("the token does not follow a link to another host", async () => {
  const other = await azureAccount();
  const { azure, provider, config } = await onAzure();
  const nextLink = `${other.env.AZURE_RESOURCE_MANAGER_ENDPOINT}${ROOT}/resourcegroups?api-version=2025-04-01`;
  azure.spoil("GET", /resourcegroups$/, { status: 200, body: { value: [], nextLink } });
  expect((await failureOf(provider.discover("any", config))).message).toContain("did not follow");
  expect(other.azure.requests).toEqual([]);
});

test("HTTPS_PROXY is used, but for what NO_PROXY names", () => {
  const url = new URL("https://management.example.com");
  expect(proxyFor(url, { HTTPS_PROXY: "proxy:3128", NO_PROXY: "ample.com" })?.href).toBe(
    "http://proxy:3128/",
  );
  expect(proxyFor(url, { HTTPS_PROXY: "proxy:3128", NO_PROXY: "a, .example.com" })).toBeUndefined();
});

test("the documented role has every action that the check asks for", () => {
  const page = readFileSync(new URL("../../../docs/azure.md", import.meta.url), "utf8");
  const { Actions } = JSON.parse(/```json\n([^`]+)```/.exec(page)[1]);
  const allows = (action) =>
    Actions.some(
      (given) => given === action || (given.endsWith("*") && action.startsWith(given.slice(0, -1))),
    );
  expect(neededActions({}, true).filter((action) => !allows(action))).toEqual([]);
});

test.each([
  ["2026-03-01", { properties: { hardwareProfile: { size: "a" } } }, "takes no size"],
  ["2026-03-01", { properties: { priority: "Cheap" } }, "priority is no"],
  ["2026-03-01", { properties: { vmId: "a" } }, "takes no vmId"],
  ["2026-03-01", { properties: { storageProfile: { osDisk: {} } } }, "lacks createOption"],
  ["2026-03-01", { priority: "Spot" }, "wrong place"],
  ["2019-03-01", {}, "needs api-version"],
])("the stand-in refuses version %s of %j", async (version, body, problem) => {
  const { azure, env } = await azureAccount();
  const path = `${ROOT}/resourceGroups/a/providers/Microsoft.Compute/virtualMachines/a?api-version=${version}`;
  const { status } = await fetch(env.AZURE_RESOURCE_MANAGER_ENDPOINT + path, {
    method: "PUT",
    headers: { authorization: "Bearer first-token" },
    body: JSON.stringify({ location: "eastus", ...body }),
  });
  expect(status).toBe(400);
  expect(azure.violations.splice(0)).toEqual([expect.stringContaining(problem)]);
});
