import { failure } from "../../protocol/failure.ts";
import { UPLOAD_ID } from "../../protocol/submission.ts";
import { route } from "../http/route.ts";
import { acceptTunnel } from "../http/tunnels.ts";

export const uploadRoutes = [
  route({
    id: "openUpload",
    method: "GET",
    path: "/uploads/:id",
    summary: "Open a tunnel that takes a file or folder, for a task to name in its `uploads`",
    access: "user",
    reply: "tunnel",
    async handle(call) {
      const { visit, params } = call;
      if (!UPLOAD_ID.test(params.id)) {
        throw failure("invalid_request", "An upload's id is two runs of 24 hex digits, joined by a dash.");
      }
      const area = visit.uploads.of(visit.caller.user);
      await area.receive(params.id, () => acceptTunnel(call));
      area.tidy().catch(visit.world.observer.bug);
    },
  }),
];
