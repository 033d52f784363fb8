import type { AcceptedService } from "../protocol/services.ts";
import { type Caller, warn } from "./caller.ts";
import { taskBody } from "./task-body.ts";
import type { ChangeOptions, Deployed, Services } from "./types.ts";

export function servicesOf(caller: Caller): Services {
  return {
    list: (options = {}) =>
      caller.call(
        options,
        async ({ services }) =>
          (await services.status(options.names, { all_users: options.allUsers })).services,
      ),
    up: (name, task, options = {}) =>
      caller.call(options, async ({ services }) =>
        deployed(await services.up(name, taskBody(task, options), { onProgress: options.onEvent }), options),
      ),
    update: (name, task, options = {}) =>
      caller.call(options, async ({ services }) => {
        const body = { ...taskBody(task, options), mode: options.mode };
        return deployed(await services.update(name, body, { onProgress: options.onEvent }), options);
      }),
    down: (name, options = {}) =>
      caller.call(options, async ({ services }) => warn(options, (await services.down(name)).warnings)),
  };
}

function deployed({ version, endpoint, warnings }: AcceptedService, options: ChangeOptions): Deployed {
  warn(options, warnings);
  return { version, endpoint };
}
