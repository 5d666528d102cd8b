import { mkdtemp, rmdir } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { resolve } from 'node:path';
import { Refused } from '@hawser/sdk';
import type { Command } from 'commander';
import { type CallStats, Benchmark } from '../bench/benchmark.js';
import { lifeCycleOf } from '../bench/life-cycle.js';
import { type Connection, addConnectionOptions, count, withConnection } from '../client/connection.js';
import { examples, keyValue } from '../options.js';
import { print, table } from '../output.js';
import { readPath } from '../paths.js';
import { readVolumeSize } from '../volume/class-options.js';

interface Options {
  readonly volumes: number;
  readonly inFlight: number;
  readonly size: string;
  readonly parameter?: Readonly<Record<string, string>>;
  readonly block?: boolean;
  readonly attach: boolean;
  readonly mount: boolean;
  readonly dir: string;
}

export function define(command: Command): void {
  addConnectionOptions(command)
    .description("Measure any CSI driver's calls, one at a time and many at once. It makes volumes, and deletes them.")
    .option('--volumes <count>', 'how many times to make each call', count, 100)
    .option('--in-flight <count>', 'how many calls to make at once, after the serial run', count, 16)
    .option('--size <size>', 'of each volume', '64Mi')
    .option('-p, --parameter <key=value>', 'as in a StorageClass; may be repeated', keyValue)
    .option('--block', 'use the volumes as raw devices')
    .option('--no-attach', "leave out the controller's publish calls, as attachRequired: false does")
    .option('--no-mount', 'only create and delete')
    .option('--dir <dir>', 'where to make mount points; the driver must see it', readPath, tmpdir())
    .addHelpText(
      'after',
      examples(
        'hawser bench --parameter type=directory',
        'hawser bench --endpoint unix:///run/other/csi.sock --no-mount -o json',
      ),
    )
    .action((options: Options) => withConnection(command, (driver) => bench(driver, options)));
}

async function bench(driver: Connection, options: Options): Promise<void> {
  const { volumes, parameter: parameters, block = false, attach, mount } = options;
  const size = readVolumeSize(options.size);
  const { name, vendorVersion: version } = await driver.identity.getPluginInfo({}, driver.callOptions);
  const interruption = new AbortController();
  const interrupt = (): void => interruption.abort(new Refused('The benchmark was interrupted.'));
  process.on('SIGINT', interrupt).on('SIGTERM', interrupt);

  const dir = await mkdtemp(resolve(options.dir, 'hawser-bench-'));
  const results: CallStats[] = [];
  try {
    const pairs = await lifeCycleOf(driver, { size, parameters, block, attach, mount, dir });
    for (const inFlight of new Set([1, options.inFlight])) {
      results.push(...(await new Benchmark(pairs, volumes, inFlight, interruption.signal).run()));
    }
  } finally {
    // Never recursively: whatever is left in there may be a mounted volume.
    await rmdir(dir).catch(() => process.stderr.write(`hawser: ${dir} is not empty, and was left.\n`));
  }
  await print(driver.format, { driver: name, version, volumes, results }, () => [
    `${name} ${version}, ${volumes} volumes`,
    table(
      ['CALL', 'IN FLIGHT', 'MEDIAN MS', 'P99 MS', 'PER SECOND'],
      results.map(({ call, inFlight, medianMs, p99Ms, perSecond }) => [call, inFlight, medianMs, p99Ms, perSecond]),
    ),
  ]);
}
