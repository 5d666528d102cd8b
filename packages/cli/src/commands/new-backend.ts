import { basename, resolve } from 'node:path';
import { HawserError, messageOf, toHawserError } from '@hawser/sdk';
import { type Command, Option } from 'commander';
import { examples } from '../options.js';
import { readPath } from '../paths.js';
import { TEMPLATES, type Template, scaffold } from '../scaffold.js';

const NEXT: Readonly<Record<Template, string>> = {
  files: 'hawser serve --backend .',
  appliance: 'npm run appliance -- /tmp/appliance',
};

export function define(command: Command): void {
  command
    .argument('<dir>', 'a new or empty folder', readPath)
    .option('--name <name>', "the back end's name, which is the folder's by default")
    .addOption(
      new Option('--template <name>', 'files on one node, or a REST appliance with iSCSI')
        .choices(TEMPLATES)
        .default('files'),
    )
    .addHelpText(
      'after',
      examples('hawser new-backend acme', 'hawser new-backend ./driver --name acme --template appliance'),
    )
    .action(async (dir: string, flags: { name?: string; template: Template }) => {
      const { name = basename(resolve(dir)).replace(/^(hawser-)?backend-/, ''), template } = flags;
      await scaffold(resolve(dir), name, template).catch((cause: unknown) => {
        if (cause instanceof HawserError) throw cause;
        const message = `The back end cannot be written to ${dir} (${messageOf(cause)}). Choose another folder.`;
        throw new HawserError(toHawserError(cause).code, message, { cause });
      });
      process.stdout.write(
        `The back end ${name} is in ${dir}. In that folder:\n\n  npm install\n  npm test\n  ${NEXT[template]}\n`,
      );
    });
}
