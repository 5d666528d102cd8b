import { EventEmitter, once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { execa } from 'execa';
import { HAWSER, REPO, scratch } from '../../labs.js';
import { buildRelease } from '../../release.js';

export const MIB = 2 ** 20;
export const WORKLOAD = 'test/lab/suites/upgrade/workload.mjs';

export type Version = 'release' | 'today';

/** One kind of volume, and how it is used. */
export interface Kind {
  name: string;
  parameters?: Record<string, string>;
  fsType?: string;
  block?: boolean;
  size?: number;
  /** CSI by default. */
  via?: 'flex' | 'hand';
  /** It is filled once, and then used as ReadOnlyMany. */
  readOnly?: boolean;
  /** Its size is only recorded, so a pod does not see it grow. */
  unbounded?: boolean;
  /** Its filesystem or device may have to wait for the next mount to grow, which the driver must then say. */
  growsLate?: boolean;
  /** It has no snapshots, clones or expansion, or another kind covers those. */
  mountOnly?: boolean;
  /** Makes a static volume, without Hawser. */
  provide?: (name: string) => Promise<{ handle: string; attributes: Record<string, string>; remove(): unknown }>;
}

/** A back end and a store, on a machine that has both versions of Hawser. */
export interface Site {
  machine: Machine;
  backend: string;
  /** For `hawser serve`. */
  flags(role: 'all' | 'controller' | 'node'): string[];
  /** The names of all that the storage system holds, asked without Hawser. */
  stored(dataDirs: string[]): Promise<string[]>;
  /** The fences that the storage system enforces, if it can. */
  fences?(): Promise<string[]>;
  /** Called before a driver of this version starts. */
  prepare?(version: Version): Promise<void>;
}

export interface Machine {
  /** A command that enters it. */
  prefix: string[];
  programs: Record<Version, string>;
  workload: string;
  newFolder(): string;
  /** An endpoint here that leads to a socket there. */
  reach(socket: string): Promise<string>;
}

export async function thisMachine(): Promise<Machine> {
  return {
    prefix: ['env'],
    programs: { release: await buildRelease(), today: HAWSER },
    workload: join(REPO, WORKLOAD),
    newFolder: scratch,
    reach: async (socket) => `unix://${socket}`,
  };
}

export const runOn =
  ({ prefix }: Machine) =>
  (command: string[], options = {}) =>
    execa(prefix[0], [...prefix.slice(1), ...command], options);

export type Workload = ReturnType<typeof startWorkload>;

/** The client of workload.mjs. */
export function startWorkload(machine: Machine) {
  // A frozen filesystem blocks a thread for each of its writers.
  const command = ['env', 'UV_THREADPOOL_SIZE=64', 'node', machine.workload];
  const child = runOn(machine)(command, { buffer: false, reject: false, stderr: 'inherit' });
  const replies = new EventEmitter().setMaxListeners(0);
  createInterface({ input: child.stdout }).on('line', (line) => replies.emit(JSON.parse(line).id, JSON.parse(line)));
  let count = 0;
  const request =
    (name: string) =>
    async (...args: unknown[]) => {
      const id = String(count++);
      child.stdin.write(`${JSON.stringify({ id, name, args })}\n`);
      const [{ result, error }] = await once(replies, id);
      if (error) throw new Error(`${name} ${args.join(' ')}: ${error}`);
      return result;
    };
  const names = ['mkdir', 'fill', 'checksum', 'lost', 'size', 'write', 'progress', 'pause', 'close'] as const;
  return {
    ...(Object.fromEntries(names.map((name) => [name, request(name)])) as Record<
      (typeof names)[number],
      ReturnType<typeof request>
    >),
    async stop() {
      child.stdin.end();
      await child;
    },
  };
}

/** Works on all at once, which keeps the suite short, and fails with the name and the error of each that failed. */
export async function forAll<T extends { name: string }>(items: T[], work: (item: T, n: number) => Promise<unknown>) {
  if (items.length === 0) throw new Error('There is nothing to check.');
  const outcomes = await Promise.allSettled(items.map(work));
  const failures = outcomes.flatMap((outcome, n) =>
    outcome.status === 'rejected' ? [`${items[n].name}: ${outcome.reason.stack}`] : [],
  );
  if (failures.length > 0) throw new Error(failures.join('\n\n'));
}
