// The bash that surrounds a task's own text.
import { quote } from "../../base/shell.ts";
import { MARK_VARIABLE } from "../processes.ts";
import { stampCommand } from "../stamp.ts";

/**
 * Runs a step with no help from the agent, which may die or be upgraded meanwhile: output goes to the log,
 * and the exit code to a file. Arguments: the step's folder, its log, then the command.
 *
 * - Whoever creates `pid` runs the step, so starting it twice is harmless.
 * - Output passes through a pipe, since `> /dev/stderr` would truncate a log that was opened directly.
 * - On a full disk the rest of the output is dropped, rather than the job killed by a broken pipe, and an empty
 *   file says so. The exit code then goes into `room`, whose space was taken beforehand.
 * - The traps outlast a script's `kill 0`, and unlike ignored signals are not inherited.
 * - A line on stdout tells a listening agent at once that the script has ended.
 */
export const SUPERVISOR = `
folder=$1 log=$2; shift 2
set -C; echo $$ > "$folder/pid" || exit; set +C
echo > "$folder/room"
trap : TERM INT HUP
exec 3>&1
echo >&3
{
  trap : TERM INT HUP
  ${MARK_VARIABLE}=\${${MARK_VARIABLE}%/pipe} "$@" 2>&1 3>&-
  code=$?
  echo $code > "$folder/exit" || { echo $code 1<> "$folder/room" && mv "$folder/room" "$folder/exit"; }
  echo >&3
} | {
  trap '' TERM INT HUP
  cat >> "$log" || { true > "$folder/dropped"; cat > /dev/null; }
} 3>&-`;

/** An interactive shell with no terminal complains as it starts, so it is silent until our start-up file runs. */
export function interactiveShell(startupFile: string, scriptFile: string): string[] {
  const command = 'exec /bin/bash --rcfile "$0" -i "$1" 4>&1 >/dev/null 2>&1';
  return ["/bin/bash", "--norc", "-c", command, startupFile, scriptFile];
}

/** It holds secrets, so it deletes itself. The task's text stays in a file of its own, with true line numbers. */
export function startupScript(
  files: { self: string; killed: string; workdir: string; sshWrappers: string; tools: string },
  variables: [string, string][],
  stamp: string,
  preamble: string,
) {
  return `exec >&4 2>&4 4>&-
rm -f ${quote(files.self)}
${stampCommand(stamp)}
# An interactive shell would ignore SIGTERM and go on to the script's next line.
trap 'exit 143' TERM
[ ! -e ${quote(files.killed)} ] || exit 143
if [ -f ${quote(files.tools)} ]; then . ${quote(files.tools)}; fi
if [ -f ~/.bashrc ]; then . ~/.bashrc; fi
set +H +o history
unset HISTFILE
if [ "$(type -t conda)" = file ]; then
  aloft_conda=$(type -P conda)
  aloft_conda=\${aloft_conda%/*}/../etc/profile.d/conda.sh
  if [ -f "$aloft_conda" ]; then . "$aloft_conda"; fi
  unset aloft_conda
fi
if [ "$EUID" = 0 ] && ! type sudo >/dev/null 2>&1; then sudo() { env "$@"; }; fi
export PYTHONUNBUFFERED=1 OMP_NUM_THREADS=\${OMP_NUM_THREADS:-1}
[ -d ${quote(files.workdir)} ] || mkdir ${quote(files.workdir)}
builtin cd ${quote(files.workdir)} || exit
${variables.map(([name, value]) => `export ${name}=${quote(value)}`).join("\n")}
${preamble}# Last, so that neither ~/.bashrc nor the task's own PATH undoes it.
if [ -x ${quote(files.sshWrappers)}/ssh ] && type -P ssh >/dev/null; then PATH=${quote(files.sshWrappers)}:$PATH; fi
`;
}
