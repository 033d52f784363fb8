import type { AcceptedService } from "../protocol/services.ts";
import { type Caller, warn } from "./caller.ts";
import { TASK_OPTIONS } from "./options.ts";
import { taskBody } from "./task-body.ts";
import type { ChangeOptions, Deployed, Services } from "./types.ts";

export function servicesOf(caller: Caller): Services {
  return {
    list: (options = {}) =>
      caller.call(options, ["names", "allUsers"], async ({ services }) => {
        const { names, allUsers } = options;
        return names?.length === 0 ? [] : (await services.status(names, { all_users: allUsers })).services;
      }),
    up: (name, task, options = {}) =>
      caller.call(options, TASK_OPTIONS, async ({ services }) =>
        deployed(await services.up(name, taskBody(task, options), { onProgress: options.onEvent }), options),
      ),
    update: (name, task, options = {}) =>
      caller.call(options, [...TASK_OPTIONS, "mode"], async ({ services }) => {
        const body = { ...taskBody(task, options), mode: options.mode };
        return deployed(await services.update(name, body, { onProgress: options.onEvent }), options);
      }),
    down: (name, options = {}) =>
      caller.call(options, [], async ({ services }) => warn(options, (await services.down(name)).warnings)),
  };
}

function deployed({ version, endpoint, warnings }: AcceptedService, options: ChangeOptions): Deployed {
  warn(options, warnings);
  return { version, endpoint };
}
