import { CommanderError } from "commander";
import { toFailure } from "../protocol/failure.ts";
import { isDebugging, wantsJson } from "./arguments.ts";
import { EXIT, exitCodeOfFailure, usageError } from "./exit-codes.ts";
import { Ui } from "./output/ui.ts";
import { buildProgram, usageFailure } from "./program.ts";

async function main(words: string[]): Promise<never> {
  const ui = new Ui(process.stdout, process.stderr, process.env);
  // A usage error has to come as JSON too, and by then no flag has been parsed.
  ui.wantsJson = wantsJson(words);
  let exitCode: number = EXIT.success;
  let commandPath = "aloft";

  const fail = (error: unknown) => {
    const failure = toFailure(error instanceof CommanderError ? usageError(usageFailure(error)) : error);
    const next = failure.next ?? (failure.code === "usage" ? `See \`${commandPath} --help\`.` : undefined);
    ui.fail({ ...failure, next });
    if (isDebugging(words, process.env)) ui.trace(error);
    exitCode = exitCodeOfFailure(failure);
  };
  const end = async () => {
    const writeError = await ui.flush();
    if (writeError) {
      ui.showFailure(toFailure(writeError));
      await ui.flush();
    }
    await ui.interruption.unlessLeaving();
    return process.exit(writeError ? EXIT.failure : exitCode);
  };
  process.on("uncaughtException", (error) => {
    fail(error);
    void end();
  });

  const program = buildProgram(ui, {
    onCommand: (name) => {
      commandPath += ` ${name}`;
    },
    onExitCode: (code) => {
      exitCode = code;
    },
  });
  try {
    await program.parseAsync(words, { from: "user" });
  } catch (error) {
    const isHelp = error instanceof CommanderError && error.exitCode === 0;
    if (!isHelp) fail(error);
  }
  return end();
}

void main(process.argv.slice(2));
