import { execFile } from 'node:child_process';
import { open } from 'node:fs/promises';
import { promisify, styleText } from 'node:util';
import { exitNow } from '@hawser/driver/internal';
import { HawserError, createLogger } from '@hawser/sdk';
import { loadBackend } from '@hawser/sdk/engine';
import {
  type CheckResult,
  type ConformanceOptions,
  type Selection,
  explainFailure,
  listChecks,
  runConformance,
} from '@hawser/sdk/testing';
import type { Command } from 'commander';
import { create } from 'xmlbuilder';
import { count as readCount } from '../client/connection.js';
import { reportError } from '../exit-codes.js';
import { examples, keyValue, secretFile, seconds } from '../options.js';
import { readBackend, readPath } from '../paths.js';
import { readSecrets } from '../secrets.js';
import { readVolumeSize, refuseTwoFilesystems } from '../volume/class-options.js';

interface Flags extends Selection {
  readonly set?: Record<string, string>;
  readonly parameter?: Record<string, string>;
  readonly snapshotParameter?: Record<string, string>;
  readonly mutableParameter?: Record<string, string>;
  readonly unsuitableParameter?: Record<string, string>;
  readonly readParameter?: string;
  readonly secret?: Record<string, string>;
  readonly nodeSet?: Record<string, string>;
  readonly nodeSecret?: Record<string, string>;
  readonly staticAttribute?: Record<string, string>;
  readonly newPool?: string;
  readonly poolParameter?: Record<string, string>;
  readonly poolDevice?: string[];
  readonly pageSize?: number;
  readonly maxKills?: number;
  readonly timeout?: number;
  readonly fsType?: string;
  readonly size: string;
  readonly tempDir?: string;
  readonly junit?: string;
  readonly list?: boolean;
  readonly verbose?: boolean;
}

const MARKS = { passed: ['green', 'ok  '], failed: ['red', 'FAIL'], skipped: ['yellow', 'skip'] } as const;

export function define(command: Command): void {
  const words = (text: string, earlier: string[] = []): string[] => [...earlier, ...text.split(',')];
  const skips = (text: string, earlier: string[] = []): string[] => (text === 'none' ? earlier : words(text, earlier));
  command
    .argument('[backend]', 'a short name, a package or a path', readBackend, '.')
    .option('--set <key=value>', 'a setting of the back end (repeatable)', keyValue)
    .option('--parameter <key=value>', 'a StorageClass parameter (repeatable)', keyValue)
    .option('--snapshot-parameter <key=value>', 'a VolumeSnapshotClass parameter (repeatable)', keyValue)
    .option('--mutable-parameter <key=value>', 'a value to change a volume to (repeatable)', keyValue)
    .option('--unsuitable-parameter <key=value>', 'one that these volumes must refuse (repeatable)', keyValue)
    .option('--read-parameter <command>', 'a shell command that prints $PARAMETER of the volume $REF')
    .option('--secret <key=file>', 'a credential, read from a file (repeatable)', secretFile)
    .option('--fs-type <type>', 'the filesystem to ask for')
    .option('--size <size>', 'the size of each volume', '32Mi')
    .option('--page-size <count>', 'the most that the storage system lists in one answer', readCount)
    .option('--max-kills <count>', 'kill each operation at no more than so many points', readCount)
    .option('--timeout <seconds>', 'the limit for one call (default: 120)', seconds)
    .option('--node-set <key=value>', 'a setting of a node that has no credentials (repeatable)', keyValue)
    .option('--node-secret <key=file>', 'a secret that such a node gets (repeatable)', keyValue)
    .option(
      '--static-attribute <key=value>',
      'how to name a volume by hand, as in dataset={ref} (repeatable)',
      keyValue,
    )
    .option('--new-pool <name>', 'a pool to make, which stays')
    .option('--pool-parameter <key=value>', 'a parameter of that pool (repeatable)', keyValue)
    .option('--pool-device <paths>', 'its disks, separated by commas', words)
    .option('--only <checks>', 'run these checks or groups alone, separated by commas', words)
    .option('--skip <checks>', 'leave these out; the group "interrupt" takes longest', words)
    .option('--expected-skips <checks>', 'the checks that do not apply, or "none"; any other skip then fails', skips)
    .option('--temp-dir <dir>', "where to make the run's data folder", readPath)
    .option('--junit <file>', 'also write the results as JUnit XML', readPath)
    .option('--list', 'list the checks, and run none')
    .option('--verbose', "show the back end's log")
    .addHelpText(
      'after',
      examples(
        'hawser conformance ./acme --junit report.xml',
        'hawser conformance zfs --parameter poolname=tank --skip interrupt',
        'hawser conformance local --only order,interrupt/clone',
      ),
    )
    .action(async (specifier: string, flags: Flags) => {
      if (flags.list) for (const { id, promise } of listChecks(flags)) print(`${id.padEnd(31)}${promise}`);
      // A back end that never answered may still have work under way, which would keep the process alive.
      else exitNow(await conformance(specifier, flags).then(() => 0, reportError));
    });
}

async function conformance(specifier: string, flags: Flags): Promise<void> {
  const total = listChecks(flags).length;
  const options = await optionsOf(specifier, flags);
  // Opened first, so that a wrong path does not show only after the whole run.
  const junitFile = flags.junit === undefined ? undefined : await open(flags.junit, 'w');
  const stop = stopSignal();
  const results: CheckResult[] = [];
  try {
    for await (const result of runConformance(options, flags)) {
      results.push(result);
      printResult(`${results.length}/${total}`, result);
      if (stop.aborted) break;
    }
  } finally {
    await junitFile?.writeFile(toJunit(options.backend.name, results));
    await junitFile?.close();
  }

  const failed = count(results, 'failed');
  print(`\n${count(results, 'passed')} passed, ${failed} failed, ${count(results, 'skipped')} skipped.`);
  if (count(results, 'skipped') > 0) print('A skipped check did not run, and says nothing about the back end.');
  if (results.length < total) throw new HawserError('Internal', `Stopped with ${total - results.length} checks to go.`);
  if (failed > 0) throw new HawserError('Internal', `The back end ${options.backend.name} does not conform.`);
}

async function optionsOf(specifier: string, flags: Flags): Promise<ConformanceOptions> {
  refuseTwoFilesystems(flags.fsType, flags.parameter);
  return {
    backend: await loadBackend(specifier, import.meta.url),
    config: flags.set,
    parameters: flags.parameter,
    snapshotParameters: flags.snapshotParameter,
    mutableParameters: flags.mutableParameter,
    unsuitableParameters: flags.unsuitableParameter,
    readParameter: flags.readParameter === undefined ? undefined : readerOf(flags.readParameter),
    secrets: await readSecrets(flags.secret ?? {}),
    nodeConfig: flags.nodeSet,
    nodeSecrets: await readSecrets(flags.nodeSecret ?? {}),
    staticAttributes: flags.staticAttribute,
    newPool:
      flags.newPool === undefined
        ? undefined
        : { name: flags.newPool, parameters: flags.poolParameter, devices: flags.poolDevice },
    pageSize: flags.pageSize,
    maxKills: flags.maxKills,
    timeoutMs: flags.timeout === undefined ? undefined : flags.timeout * 1000,
    fsType: flags.fsType,
    size: readVolumeSize(flags.size),
    tempDir: flags.tempDir,
    log: createLogger(flags.verbose ? 'debug' : 'silent'),
  };
}

function readerOf(command: string): ConformanceOptions['readParameter'] {
  return async (REF, PARAMETER) => {
    const { stdout } = await promisify(execFile)('sh', ['-c', command], { env: { ...process.env, REF, PARAMETER } });
    return stdout.trim();
  };
}

function stopSignal(): AbortSignal {
  const controller = new AbortController();
  const stop = (): void => {
    process.off('SIGINT', stop).off('SIGTERM', stop);
    process.stderr.write('Stopping once this check has cleaned up. A second signal leaves its volumes behind.\n');
    controller.abort();
  };
  process.on('SIGINT', stop).on('SIGTERM', stop);
  return controller.signal;
}

function printResult(progress: string, result: CheckResult): void {
  const { id, status, detail = '', durationMs } = result;
  const [colour, mark] = MARKS[status];
  const took = `${(durationMs / 1000).toFixed(1)} s`;
  const note = { skipped: detail, failed: took, passed: `${took}  ${detail}`.trimEnd() }[status];
  print(`${progress.padStart(5)} ${styleText(colour, mark)} ${id.padEnd(31)}${note}`);
  if (status === 'failed') print(explainFailure(result).replace(/^/gm, ' '.repeat(11)));
}

function print(line: string): void {
  process.stdout.write(`${line}\n`);
}

function toJunit(name: string, results: readonly CheckResult[]): string {
  const root = create('testsuites', { encoding: 'UTF-8' }, {}, { invalidCharReplacement: '?' });
  const totals = { tests: results.length, failures: count(results, 'failed'), skipped: count(results, 'skipped') };
  const suite = root.ele('testsuite', { name: `hawser conformance ${name}`, ...totals });
  for (const result of results) {
    const { id, status, detail: message, durationMs } = result;
    const test = suite.ele('testcase', { classname: name, name: id, time: (durationMs / 1000).toFixed(3) });
    if (status === 'failed') test.ele('failure', { message }, explainFailure(result));
    if (status === 'skipped') test.ele('skipped', { message });
  }
  return root.end({ pretty: true });
}

function count(results: readonly CheckResult[], status: CheckResult['status']): number {
  return results.filter((result) => result.status === status).length;
}
