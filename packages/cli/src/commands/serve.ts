import { runDriver } from '@hawser/driver';
import { exitNow } from '@hawser/driver/internal';
import { createLogger } from '@hawser/sdk';
import type { Command } from 'commander';
import { reportError } from '../exit-codes.js';
import { examples } from '../options.js';
import { banner } from '../serve/banner.js';
import { toDriverOptions } from '../serve/driver-options.js';
import { addServeFlags } from '../serve/flags.js';
import { ignoredOptions } from '../serve/ignored-options.js';
import type { Settings } from '../serve/settings.js';

export function define(command: Command): void {
  addServeFlags(command)
    .addHelpText(
      'after',
      examples(
        'hawser serve',
        'hawser serve --backend zfs --kubelet-dir /var/lib/kubelet',
        'hawser serve --backend ceph --set user=hawser --store etcd://127.0.0.1:2379',
      ),
    )
    // A start that failed may have left a thread stuck.
    .action((settings: Settings) => serve(settings).catch((error: unknown) => exitNow(reportError(error))));
}

async function serve(settings: Settings): Promise<void> {
  const log = createLogger(settings.logLevel);
  for (const message of ignoredOptions(settings)) log.warn(message);
  const { engine } = await runDriver({ ...(await toDriverOptions(settings)), log, manageProcess: true });
  process.stdout.write(banner(engine, settings));
}
