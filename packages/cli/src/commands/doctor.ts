import { diagnoseDriver } from '@hawser/driver';
import { exitNow } from '@hawser/driver/internal';
import type { Finding } from '@hawser/sdk';
import type { Command } from 'commander';
import { examples } from '../options.js';
import { type Format, outputOption, print, printable } from '../output.js';
import { toDriverOptions } from '../serve/driver-options.js';
import { addServeFlags } from '../serve/flags.js';
import { ignoredOptions } from '../serve/ignored-options.js';
import type { Settings } from '../serve/settings.js';

export function define(command: Command): void {
  addServeFlags(command)
    .description(
      'Check this node, its back end and its driver, and change nothing. Give it the options of "hawser serve".',
    )
    .addOption(outputOption())
    .addHelpText(
      'after',
      examples(
        'hawser doctor',
        'hawser doctor --config /etc/hawser.yaml',
        'hawser doctor --backend ceph --store kubernetes -o json',
      ),
    )
    .action(async (settings: Settings & { readonly output: Format }) => {
      const findings = [
        ...ignoredOptions(settings).map(toWarning),
        ...(await diagnoseDriver(await toDriverOptions(settings))),
      ];
      await print(settings.output, findings, () => findings.map(describe).join('\n'));
      // A check that timed out may have left a thread stuck.
      process.stdout.write('', () => exitNow(findings.some(({ status }) => status === 'failure') ? 1 : 0));
    });
}

function toWarning(detail: string): Finding {
  return { check: 'options', status: 'warning', detail, remedy: 'Remove it, or add what it needs.' };
}

function describe({ status, check, detail, remedy }: Finding): string {
  const line = `${status.padEnd(8)} ${check}: ${printable(detail)}`;
  return remedy === undefined ? line : `${line}\n${' '.repeat(9)}-> ${printable(remedy)}`;
}
