// The two tools behind one interface, each with a fresh home. SkyPilot is only ever run, never read.
import { appendFileSync, existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { installation, writeFiles } from "../support/installation.mjs";
import { editRecords } from "../support/records.mjs";
import { CATALOG, pricedClouds, writeCatalog } from "./catalog.mjs";
import { PEER, ROOT } from "./places.mjs";

const ENABLE_CLOUDS = `
import sys
from sky import global_user_state
from sky.clouds.cloud import CloudCapability
global_user_state.set_enabled_clouds(sys.argv[1:], CloudCapability.COMPUTE, "default")
`;

/** Its server checks the clouds' accounts as it starts, and would disable them again. */
const KEEP_CLOUDS = `create trigger keep_clouds before update on config
  when old.key = 'enabled_clouds_default_compute' begin select raise(ignore); end`;

function tool(name, program, transcript) {
  const user = installation();
  user.env.PATH = [join(PEER, "tools/bin"), user.env.PATH].join(delimiter);

  /** `output` is both streams without colours, since the tools differ in what they send to which. */
  async function run(args, options) {
    const result = await user.run(program, args, options);
    const [stdout, stderr] = [result.stdout, result.stderr].map(stripVTControlCharacters);
    const heading = `$ ${name} ${args.join(" ")}  # exit ${result.code}, ${Math.round(result.ms)} ms`;
    appendFileSync(transcript, `${heading}\n${stdout}${stderr.replace(/^(?=.)/gm, "2> ")}\n`);
    return { ...result, stdout, stderr, output: stdout + stderr };
  }

  /** SkyPilot prints progress before some of its JSON. */
  async function json(args) {
    const { stdout } = await run([...args, "-o", "json"]);
    return JSON.parse(stdout.slice(stdout.search(/^[[{]/m)));
  }

  return { name, user, run, json, stopServer: () => run(["api", "stop"]) };
}

export function aloft(transcript) {
  const self = tool("aloft", join(ROOT, "bin/aloft"), transcript);
  const { env, home } = self.user;
  env.ALOFT_CATALOG_DIR = CATALOG;
  const configure = (config) => writeFiles(home, { "config.yaml": JSON.stringify(config) });
  return {
    ...self,
    /** Its server would not notice, so it is stopped. The next command starts another. */
    async editRecords(edit) {
      await self.stopServer();
      editRecords(join(home, "state.db"), edit);
    },
    useClouds: async () => configure({}),
    useKubernetes: async (config) => configure(config),
    allowManagedJobs: async () => {},
  };
}

export function skypilot(transcript) {
  const self = tool("skypilot", join(PEER, "env/bin/sky"), transcript);
  const { env, userHome } = self.user;
  Object.assign(env, {
    PATH: [join(PEER, "env/bin"), env.PATH].join(delimiter),
    SKYPILOT_DISABLE_USAGE_COLLECTION: "1",
    NO_GCE_CHECK: "true",
    PIP_NO_INDEX: "1",
    PIP_FIND_LINKS: join(PEER, "wheels"),
  });
  const home = join(userHome, ".sky");
  const database = join(home, "state.db");
  writeCatalog(join(home, "catalogs/v8"));

  let config = {};
  function configure(next) {
    config = next;
    writeFiles(home, { "config.yaml": JSON.stringify(config) });
  }
  const enable = (clouds) => self.user.run(join(PEER, "env/bin/python"), ["-c", ENABLE_CLOUDS, ...clouds]);

  return {
    ...self,
    editRecords: async (edit) => editRecords(database, edit),
    async useClouds() {
      configure({ allowed_clouds: pricedClouds() });
      await enable(pricedClouds());
      editRecords(database, (records) => records.exec(KEEP_CLOUDS));
    },
    async useKubernetes(next) {
      configure(next);
      if (existsSync(database))
        editRecords(database, (records) => records.exec("drop trigger if exists keep_clouds"));
      await self.run(["check", "kubernetes"]);
    },
    /** Its quickest way to run them: in its server, rather than in a controller's pod. */
    async allowManagedJobs() {
      configure({ ...config, jobs: { controller: { consolidation_mode: true } } });
      await self.stopServer();
      await self.run(["api", "start"]);
    },
  };
}
