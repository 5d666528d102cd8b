import { createRequire } from 'node:module';
import { Command } from 'commander';
import { COMMANDS } from './command-list.js';
import { reportError } from './exit-codes.js';

const { version } = createRequire(import.meta.url)('../package.json') as { version: string };

/** Runs the `hawser` command with these arguments, and sets the process's exit code. */
export async function main(args: readonly string[]): Promise<void> {
  // A reader that has seen enough, such as `head`, closes the pipe.
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPIPE') process.exitCode = reportError(error);
  });
  const program = new Command('hawser')
    .description('Storage drivers for Kubernetes, and the means to run and inspect them.')
    .version(version)
    .enablePositionalOptions()
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, 'hawser:')) })
    .exitOverride();
  try {
    const wanted = args[0] === 'help' ? args[1] : args[0];
    for (const { name, summary, load } of COMMANDS) {
      const command = program.command(name).summary(summary).description(summary);
      if (name === wanted) (await load()).define(command);
    }
    await program.parseAsync(args, { from: 'user' });
  } catch (error) {
    process.exitCode = reportError(error);
  }
}
