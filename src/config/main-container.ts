/** The container that runs the task. This is SkyPilot's name for it, which users' `pod_config` has. */
export const MAIN_CONTAINER = "ray-node";
