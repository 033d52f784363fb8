// Every way in which EC2 is known to fail, through the SDK's real client.
import { DescribeSecurityGroupsCommand } from "@aws-sdk/client-ec2";
import { describe, expect, test, vi } from "vitest";
import { failureOf, gpus } from "../support/conformance.ts";
import { writeFiles } from "../support/scratch.ts";
import { awsDriver, credentialsFile } from "./aws-bed.ts";
import { ec2Answer } from "./aws-wire.ts";

const subnetOf = ({ params }) => params["NetworkInterface.1.SubnetId"];
const loseAnswer = async (_call, proceed) => void (await proceed());

describe("a launch that is refused", () => {
  test.for([
    ["InsufficientInstanceCapacity", 500, "", "capacity zone same"],
    ["UnfulfillableCapacity", 500, "", "capacity zone same"],
    ["InsufficientCapacity", 500, "", "capacity zone same"],
    ["SpotMaxPriceTooLow", 400, "Your price of 0.1 is too low", "capacity zone same"],
    ["InsufficientFreeAddressesInSubnet", 400, "", "capacity zone any"],
    ["Unsupported", 400, "not supported in your requested Availability Zone", "invalid_request zone same"],
    ["VcpuLimitExceeded", 400, "", "quota region same"],
    ["InstanceLimitExceeded", 400, "", "quota region same"],
    ["MaxSpotInstanceCountExceeded", 400, "", "quota region same"],
    ["VolumeLimitExceeded", 400, "", "quota region any"],
    ["MaxIOPSLimitExceeded", 400, "", "quota region any"],
    ["ExpiredToken", 400, "", "auth cloud any"],
    ["ExpiredTokenException", 400, "", "auth cloud any"],
    ["InvalidClientTokenId", 403, "", "auth cloud any"],
    ["RequestExpired", 400, "", "auth cloud any"],
    ["AuthFailure", 401, "", "permission region any"],
    ["UnauthorizedOperation", 403, "", "permission region any"],
    ["Blocked", 400, "", "permission cloud any"],
    ["OptInRequired", 401, "Accept the terms first", "permission region any"],
    ["PendingVerification", 400, "Wait for our email", "permission region any"],
    ["InvalidParameterValue", 400, "The instance type does not support that", "invalid_request cloud same"],
    ["InvalidParameterCombination", 400, "Something else", "invalid_request cloud any"],
    [
      "InvalidParameterCombination",
      400,
      "instance type is not eligible for Free Tier",
      "permission cloud any",
    ],
    ["InvalidAMIID.NotFound", 400, "", "invalid_request region any"],
    ["VolumeInUse", 400, "", "invalid_request everywhere any"],
    ["InvalidVolume.ZoneMismatch", 400, "", "invalid_request everywhere any"],
    ["InternalError", 500, "", "unknown_outcome region any"],
    ["ServerInternal", 500, "", "unknown_outcome region any"],
    ["ServiceUnavailable", 503, "", "unknown_outcome region any"],
    ["Unavailable", 503, "", "unknown_outcome region any"],
    ["NeverHeardOf", 400, "Its own words", "unrecognized zone same"],
  ])("%s has its class and scope, and leaves nothing", async ([code, status, words, expected]) => {
    const { account, plan } = await awsDriver();
    const message = words || "AWS's words";
    account.fail("RunInstances", code, { status, message });
    const cluster = await plan({ zone: "us-east-1a" });
    const failure = await failureOf(cluster.create());
    expect(`${failure.class} ${failure.scope.place} ${failure.scope.shape}`).toBe(expected);
    expect(failure.detail).toContain(message);
    expect(failure.code).toBeUndefined();
    const isTriedWithNewCredentials = failure.class === "auth" || code === "AuthFailure";
    expect(account.calls("RunInstances")).toHaveLength(isTriedWithNewCredentials ? 2 : 1);
    await cluster.delete();
    expect(await account.leftovers()).toEqual([]);
  });

  test.for([
    ["Server.InsufficientInstanceCapacity", "capacity"],
    ["Server.InternalError", "capacity"],
    ["Client.VolumeLimitExceeded", "quota"],
  ])("an instance that dies of %s is a failure of %s", async ([reason, expected]) => {
    const { account, plan } = await awsDriver();
    account.behaviour.doom = reason;
    expect(await failureOf((await plan()).create())).toMatchObject({
      class: expected,
      detail: expect.stringContaining(reason),
    });
  });

  test("goes on to the region's next subnet, under a new token", async () => {
    const { account, launch } = await awsDriver();
    account.fail("RunInstances", "InsufficientInstanceCapacity", { status: 500, times: 1 });
    account.fail("RunInstances", "InsufficientFreeAddressesInSubnet", { times: 1 });
    expect((await launch({ nodes: 2 })).machines).toHaveLength(2);
    const tries = account.calls("RunInstances");
    expect(new Set(tries.map(subnetOf)).size).toBe(3);
    expect(new Set(tries.map(({ params }) => params.ClientToken)).size).toBe(3);
  });

  test("says when nothing was made, and gives up on AWS at the third region's denial", async () => {
    const { account, plan } = await awsDriver();
    account.fail("PutParameter", "AccessDeniedException");
    const failures = [];
    for (const region of ["us-east-1", "us-west-2", "eu-west-1"])
      failures.push(await failureOf((await plan({ region })).create()));
    expect(failures.map(({ scope }) => scope.place)).toEqual(["region", "region", "cloud"]);
    expect(failures.map(({ code }) => code)).toEqual(Array(3).fill("nothing_created"));
    expect(failures[0].message).toContain("ssm:PutParameter");
    expect(await account.leftovers()).toEqual([]);
  });

  test("says who can make the nodes' role, if this identity may not", async () => {
    const { account, plan } = await awsDriver();
    account.fail("CreateRole", "AccessDenied", { status: 403 });
    expect(await failureOf((await plan()).create())).toMatchObject({
      code: "nothing_created",
      scope: { place: "cloud" },
      next: expect.stringContaining("make the role aloft-node"),
    });
  });

  test("names the right that is missing, which need not be the call's own", async () => {
    const { account, plan } = await awsDriver();
    const message = "User: x is not authorized to perform: iam:PassRole on resource: y";
    account.fail("RunInstances", "UnauthorizedOperation", { status: 403, message });
    expect((await failureOf((await plan()).create())).message).toContain("not allowed iam:PassRole");
  });

  test("rules out only the region that lacks an instance type", async () => {
    const { account, plan } = await awsDriver();
    const message = "The following supplied instance types do not exist: [p5.48xlarge]";
    account.fail("DescribeInstanceTypes", "InvalidInstanceType", { message });
    expect(await failureOf((await plan({ ...gpus(8), networkTier: "best" })).create())).toMatchObject({
      code: "nothing_created",
      scope: { place: "region", shape: "same" },
    });
  });

  test("skips a region whose quota is zero, for that market alone", async () => {
    const { account, offers } = await awsDriver();
    account.quotas["us-east-1 L-DB2E81BA"] = 0;
    const search = await offers(gpus(1, "L4"));
    expect(search.offers.map(({ region }) => region)).toEqual(["eu-west-1"]);
    expect(search.rejections).toMatchObject([
      { class: "quota", message: expect.stringContaining("us-east-1") },
    ]);
    expect((await offers({ ...gpus(1, "L4"), useSpot: true })).offers).toHaveLength(2);
  });

  test("for a quota names it, and is spared the family's larger types until the user launches again", async () => {
    const { account, plan } = await awsDriver();
    account.quotas["us-east-1 L-DB2E81BA"] = 6;
    account.fail("RunInstances", "VcpuLimitExceeded", { times: 1 });
    const attempt = async (instanceType) => {
      const cluster = await plan({ ...gpus(1, "L4"), nodes: 2 });
      cluster.allocation.offer = (await plan({ instanceType })).allocation.offer;
      return cluster.create();
    };
    expect((await failureOf(attempt("g6.xlarge"))).message).toContain(
      "needs 8 vCPUs of quota L-DB2E81BA, which allows 6",
    );
    expect(await failureOf(attempt("g6.2xlarge"))).toMatchObject({ class: "quota", code: "nothing_created" });
    expect(account.calls("RunInstances")).toHaveLength(1);
    expect(await attempt("g6.xlarge")).toHaveLength(2);
  });

  test("for want of addresses starts no machine, and releases one that is too new to be listed", async () => {
    const { account, plan } = await awsDriver();
    const isSecond = () => account.calls("AllocateAddress").length > 1;
    account.fail("AllocateAddress", "AddressLimitExceeded", { when: isSecond });
    const cluster = await plan({ ...gpus(8), nodes: 2, networkTier: "best" });
    expect(await failureOf(cluster.create())).toMatchObject({ class: "quota" });
    expect(account.calls("RunInstances")).toEqual([]);
    account.intercept("DescribeAddresses", (call) => ec2Answer(call, { addressesSet: [] }));
    await cluster.delete();
    expect(await account.leftovers()).toEqual([]);
  });

  test("still offers what has a quota that cannot be read, and regions beside a forbidden one", async () => {
    const { account, offers } = await awsDriver();
    account.fail("GetServiceQuota", "AccessDeniedException");
    account.fail("DescribeAvailabilityZones", "UnauthorizedOperation", {
      when: (call) => call.region === "us-west-2",
    });
    const search = await offers();
    expect(search.offers.map(({ region }) => region)).toEqual(["us-east-1", "eu-west-1"]);
    expect(search.rejections).toMatchObject([{ class: "permission" }]);
  });
});

describe("a launch that gets no answer", () => {
  test("sends again what is safe to repeat", async () => {
    const { account, launch } = await awsDriver();
    account.intercept("DescribeVpcs", loseAnswer, { times: 2 });
    for (const action of ["PutParameter", "CreateSecurityGroup", "CreateTags", "AddTagsToResource"])
      account.intercept(action, loseAnswer, { times: 1 });
    const cluster = await launch();
    expect(account.calls("AddTagsToResource")).toHaveLength(2);
    await cluster.delete();
    expect(await account.leftovers()).toEqual([]);
  });

  test.for([
    ["a shrink", (cluster) => cluster.resize(1), ["running", "terminated"]],
    ["a removal", (cluster) => cluster.delete(), ["terminated", "terminated"]],
  ])(
    "for more nodes is waited for by %s, though no listing shows them at first",
    async ([, undo, states]) => {
      const { account, launch } = await awsDriver({ security_group_name: "team" });
      const cluster = await launch();
      account.behaviour.hiddenLooks = 4;
      account.intercept("RunInstances", loseAnswer, { times: 1 });
      expect(await failureOf(cluster.resize(2))).toMatchObject({ class: "unknown_outcome" });
      await undo(cluster);
      expect(account.everLaunched.map(({ state }) => state)).toEqual(states);
    },
  );

  test("is repeated in the same subnet with the same token, though its machines do not show", async () => {
    const { account, plan } = await awsDriver();
    account.behaviour.hiddenLooks = 3;
    account.fail("RunInstances", "InsufficientInstanceCapacity", { status: 500, times: 1 });
    account.intercept("RunInstances", loseAnswer, { times: 1 });
    const cluster = await plan({ nodes: 2 });
    expect(await failureOf(cluster.create())).toMatchObject({ class: "unknown_outcome" });
    expect(await cluster.create()).toHaveLength(2);
    const [, lost, repeated] = account.calls("RunInstances");
    expect(repeated.params).toEqual(lost.params);
    expect(account.everLaunched).toHaveLength(2);
  });

  test("is found by its token if the repeated request differs", async () => {
    const { account, plan, config } = await awsDriver();
    account.behaviour.hiddenLooks = 1;
    account.intercept("RunInstances", loseAnswer, { times: 1 });
    const cluster = await plan();
    await failureOf(cluster.create());
    config.aws.disk_encrypted = true;
    expect(await cluster.create()).toMatchObject([{ id: account.everLaunched[0].id }]);
    expect(account.calls("RunInstances")).toHaveLength(2);
    expect(account.everLaunched).toHaveLength(1);
  });

  test("is removed though no listing shows it at first", async () => {
    const { account, plan } = await awsDriver();
    account.behaviour.hiddenLooks = 3;
    account.intercept("RunInstances", loseAnswer, { times: 1 });
    const cluster = await plan();
    await failureOf(cluster.create());
    await cluster.delete();
    expect(account.instances()).toEqual([]);
    expect(await account.leftovers()).toEqual([]);
  });

  test("is waited for by a removal that has no group of its own to go by, as a refused one is not", async () => {
    const { account, plan } = await awsDriver({ security_group_name: "team" });
    account.behaviour.hiddenLooks = 3;
    account.fail("RunInstances", "VcpuLimitExceeded", { times: 1 });
    account.intercept("RunInstances", loseAnswer, { times: 1 });
    for (const cluster of [await plan(), await plan()]) {
      await failureOf(cluster.create());
      await cluster.delete();
    }
    expect(account.everLaunched).toMatchObject([{ state: "terminated" }]);
  });
});

describe("what is not visible yet", () => {
  test("a new machine that is missing from a listing is not taken for gone", async () => {
    const { account, launch } = await awsDriver();
    const cluster = await launch();
    account.instances()[0].hiddenLooks = 1;
    expect(await failureOf(cluster.list())).toMatchObject({ class: "eventual_consistency" });
    expect(await cluster.list()).toEqual(cluster.machines);
  });

  test("a new profile, group and instance are waited for", async () => {
    const { account, launch } = await awsDriver();
    for (const message of ["Invalid IAM Instance Profile name", "The profile has no associated IAM Roles"])
      account.fail("RunInstances", "InvalidParameterValue", { message, times: 1 });
    account.fail("RunInstances", "InvalidGroup.NotFound", { times: 1 });
    account.fail("AuthorizeSecurityGroupIngress", "InvalidGroup.NotFound", { times: 1 });
    account.fail("CreateTags", "InvalidInstanceID.NotFound", { times: 1 });
    expect((await launch()).machines).toMatchObject([{ state: "running" }]);
    expect(new Set(account.calls("RunInstances").map(({ body }) => body)).size).toBe(1);
  });

  test("a profile that is not new is not waited for", async () => {
    const { account, plan } = await awsDriver({
      remote_identity: "arn:aws:iam::1:instance-profile/lab/missing",
    });
    expect(await failureOf((await plan()).create())).toMatchObject({
      class: "invalid_request",
      scope: { place: "cloud" },
      next: expect.stringContaining("remote_identity"),
    });
    expect(account.calls("RunInstances")).toMatchObject([
      { params: { "IamInstanceProfile.Name": "missing" } },
    ]);
  });

  test("the loser of a race for a group reads until it shows, and uses the one in its VPC", async () => {
    const { account, launch } = await awsDriver({ security_group_name: "team" });
    const first = await launch();
    account.intercept("DescribeSecurityGroups", (call) => ec2Answer(call, { securityGroupInfo: [] }), {
      times: 2,
    });
    await launch();
    expect(account.calls("CreateSecurityGroup")).toHaveLength(3);
    expect(new Set(account.instances().map(({ cards }) => cards[0]["SecurityGroupId.1"])).size).toBe(1);
    await first.delete();
    expect(await account.leftovers()).toContain("team");
  });

  test("launches that race in an empty account all succeed", async () => {
    const { account, launch } = await awsDriver({ security_group_name: "team" });
    await Promise.all([launch(), launch(), launch()]);
    const { SecurityGroups } = await account.admin().ec2.send(new DescribeSecurityGroupsCommand());
    expect(SecurityGroups.filter(({ GroupName }) => GroupName === "team")).toHaveLength(1);
    expect(account.instances()).toHaveLength(3);
  });
});

describe("a cluster that exists", () => {
  test("is not listed in part, and a read that fails may be repeated", async () => {
    const { account, launch } = await awsDriver();
    const cluster = await launch();
    account.fail("DescribeInstances", "InternalError", {
      status: 500,
      times: 1,
      when: (call) => call.params.NextToken,
    });
    expect(await failureOf(cluster.list())).toMatchObject({ class: "transient" });
  });

  test("waits out throttling in place", async () => {
    const { account, launch } = await awsDriver();
    account.fail("RunInstances", "RequestLimitExceeded", { status: 503, times: 2 });
    await launch();
    expect(account.calls("RunInstances").map(subnetOf)).toEqual(
      Array(3).fill(subnetOf(account.instances()[0])),
    );
  });

  test("starts once it has finished stopping, and keeps its disks when there is no room", async () => {
    const { account, launch } = await awsDriver();
    const cluster = await launch();
    const [instance] = account.instances();
    Object.assign(instance, { state: "stopping", turn: { after: "stopped", isDone: true } });
    account.fail("StartInstances", "IncorrectInstanceState", { times: 1 });
    expect(await cluster.start()).toEqual(cluster.machines);

    await cluster.stop();
    account.behaviour.doom = "Server.InsufficientInstanceCapacity";
    expect(await failureOf(cluster.start())).toMatchObject({ class: "capacity" });
    expect(await cluster.list()).toMatchObject([{ id: instance.id, state: "stopped" }]);
  });

  test("as spot cannot be stopped, and says why it was lost", async () => {
    const { account, provider, launch } = await awsDriver();
    const cluster = await launch({ useSpot: true, maxHourlyCost: 0.15 });
    expect(account.instances()[0].params).toMatchObject({
      "InstanceMarketOptions.SpotOptions.SpotInstanceType": "one-time",
      "InstanceMarketOptions.SpotOptions.MaxPrice": "0.15",
    });
    expect(await failureOf(cluster.stop())).toMatchObject({ class: "unsupported" });
    await account.preempt(account.instances()[0]);
    expect(await cluster.list()).toEqual([]);
    expect(await provider.whyLost(cluster.allocation, cluster.operation)).toMatchObject({
      class: "capacity",
      message: "AWS took the spot machine back.",
    });
  });

  test("is removed though its groups stay in use for a while", async () => {
    const { account, launch } = await awsDriver();
    const cluster = await launch({ ...gpus(8), nodes: 2, networkTier: "best" });
    account.fail("DeleteSecurityGroup", "DependencyViolation", { times: 1 });
    account.fail("DeletePlacementGroup", "InvalidPlacementGroup.InUse", { times: 1 });
    await cluster.delete();
    expect(await account.leftovers()).toEqual([]);
  });

  test("does not take the user's copy of a machine, tags and all, for its own", async () => {
    const { account, provider, installation, config, launch } = await awsDriver({
      security_group_name: "team",
    });
    const cluster = await launch();
    await account.launchCopy(account.instances()[0]);
    expect(await cluster.list()).toEqual(cluster.machines);
    await cluster.delete();
    expect(account.everLaunched.map(({ state }) => state)).toEqual(["terminated", "running"]);
    expect((await provider.discover(installation, config)).allocations).toEqual([]);
  });

  test("is discovered by what is left once its machines have gone", async () => {
    const { account, provider, installation, config, launch } = await awsDriver();
    const cluster = await launch({ region: "eu-west-1", useSpot: true });
    await account.preempt(account.instances()[0]);
    const { allocations } = await provider.discover(installation, config);
    expect(allocations).toMatchObject([{ id: cluster.allocation.id, offer: { region: "eu-west-1" } }]);
    await provider.delete(allocations[0], cluster.operation);
    expect(await account.leftovers()).toEqual([]);
  });
});

test("a proxy that is no address is named, without its password", async () => {
  const { provider, config } = await awsDriver();
  vi.stubEnv("HTTPS_PROXY", "http://me:hunter2@");
  vi.stubEnv("NO_PROXY", "other.test");
  expect((await provider.check(config)).failures).toMatchObject([
    { class: "invalid_request", message: "HTTPS_PROXY is not an http:// or https:// URL." },
  ]);
});

describe("credentials", () => {
  test("that are revoked fail as a login, not as a region, and new ones work at once", async () => {
    const { account, home, provider, config, launch } = await awsDriver();
    const cluster = await launch();
    account.validKeys.clear();
    expect(await failureOf(cluster.list())).toMatchObject({ class: "auth", scope: { place: "cloud" } });
    expect(await provider.check(config)).toMatchObject({ enabled: false, failures: [{ class: "auth" }] });

    account.validKeys.add("RENEWED");
    writeFiles(home, { ".aws/credentials": credentialsFile("RENEWED") });
    expect(await cluster.list()).toEqual(cluster.machines);
  });

  test("are not quoted from AWS's complaint about a signature", async () => {
    const { account, provider, config } = await awsDriver();
    const message =
      "No match.\n\nThe Canonical String for this request should have been\n'POST\nx-amz-security-token:hush'";
    account.fail("GetParametersByPath", "InvalidSignatureException", { message });
    expect((await provider.check(config)).failures).toMatchObject([
      { class: "auth", detail: "InvalidSignature: No match." },
    ]);
  });

  test("for a role that may not be assumed fail as a login", async () => {
    const { home, provider, config } = await awsDriver();
    writeFiles(home, {
      ".aws/credentials": credentialsFile("USER").replace("default", "base"),
      ".aws/config": "[default]\nrole_arn = arn:aws:iam::123456789012:role/lab\nsource_profile = base\n",
    });
    expect((await provider.check(config)).failures).toMatchObject([
      { class: "auth", scope: { place: "cloud" }, detail: expect.stringContaining("sts:AssumeRole") },
    ]);
  });

  test("from a helper program are loaded again when AWS refuses them", async () => {
    const { account, home, launch } = await awsDriver();
    const logIn = (AccessKeyId) =>
      writeFiles(home, {
        "login.json": JSON.stringify({ Version: 1, AccessKeyId, SecretAccessKey: "secret" }),
      });
    logIn("USER");
    writeFiles(home, {
      ".aws/credentials": "",
      ".aws/config": `[default]\ncredential_process = cat ${home}/login.json\n`,
    });
    const cluster = await launch();
    account.validKeys.clear();
    account.validKeys.add("RENEWED");
    logIn("RENEWED");
    expect(await cluster.list()).toEqual(cluster.machines);
  });
});
