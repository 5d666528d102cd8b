import { join } from 'node:path';
import {
  type Call,
  type Command,
  Executor,
  Machine,
  NotFound,
  type RunOptions,
  Unavailable,
  inject,
} from '@hawser/sdk';
import { type ChannelProgram, GONE, SUMMARY } from './channel-programs.js';
import {
  DETAIL_PROPERTIES,
  Dataset,
  type DatasetHistory,
  type DatasetSummary,
  HISTORY_PROPERTIES,
  SUMMARY_PROPERTIES,
  type WholeDataset,
} from './dataset.js';
import { explain, isPoolAbsent, isUnwritable, ignoreMissing } from './failures.js';
import { isUsable, stateOf } from './kstat.js';
import { destroySnapshots, runProgram, snapshot } from './libzfs-core.js';
import { isVolumeRef, looksLikeTombstone, poolOf } from './names.js';
import { inHostNamespace } from './host-namespace.js';
import { type Properties, assignments } from './properties.js';

/**
 * ZFS has no way to set a number only if that raises it, and silently shrinks a zvol. So the read and the change
 * share a lock, which the commands hold themselves: one that outlives a killed Hawser cannot undo a later growth.
 * A limit of 0 is no limit, and is left so.
 */
const RAISE = `
  lock=$1 name=$2 property=$3 value=$4; shift 4
  exec 9>>"$lock" && flock 9 && now=$("$@" get -Hpo value "$property" "$name") || exit
  case $now in ''|*[!0-9]*) echo "the $property of $name is not a number: $now" >&2; exit 1;; esac
  case $property:$now in *quota:0) exit 0;; esac
  [ "$now" -ge "$value" ] || exec "$@" set "$property=$value" "$name"`;

/** Asks ZFS, by its commands or its library. Names must have passed the checks in names.ts, so that none is an option. */
export class Zfs {
  private readonly lastSummaries = new WeakMap<Call, DatasetSummary | undefined>();

  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Machine) private readonly machine: Machine,
  ) {}

  /** Runs a command with `-H`, and splits what it prints. */
  async rows(command: Command, call: Call): Promise<string[][]> {
    return rowsOf(await this.run(command, call));
  }

  /** The names that `zfs list` gives with these arguments. Asked for nothing else, it reads no properties. */
  async names(selection: readonly string[], call: Call): Promise<string[]> {
    return (await this.rows(['zfs', 'list', '-H', '-o', 'name', ...selection], call)).flat();
  }

  /** Oldest first. */
  async snapshotsOf(dataset: string, call: Call): Promise<string[]> {
    return (await this.names(['-t', 'snapshot', '-d', '1', dataset], call).catch(ignoreMissing)) ?? [];
  }

  /** Everything of these types in every pool, with one command. */
  async all(types: 'filesystem,volume' | 'snapshot', call: Call): Promise<DatasetSummary[]> {
    await this.requireEveryPool(call);
    return Dataset.parse(await this.rows(['zfs', 'get', '-Hp', '-t', types, SUMMARY_PROPERTIES.join(',')], call));
  }

  /** A dataset's snapshots and children, oldest first. */
  async below(dataset: string, call: Call): Promise<DatasetHistory[]> {
    const properties = [...SUMMARY_PROPERTIES, ...HISTORY_PROPERTIES].join(',');
    const get = ['zfs', 'get', '-Hp', '-d', '1', '-t', 'filesystem,volume,snapshot', properties, dataset] as const;
    return Dataset.parse(await this.rows(get, call))
      .filter(({ name }) => name !== dataset)
      .sort((a, b) => a.number('createtxg') - b.number('createtxg'));
  }

  read(name: string, call: Call): Promise<Dataset> {
    return this.get([...SUMMARY_PROPERTIES, ...DETAIL_PROPERTIES].join(','), name, call);
  }

  readAll(name: string, call: Call): Promise<WholeDataset> {
    return this.get('all', name, call);
  }

  /** Returns `undefined` if it does not exist or its pool is not imported. */
  find(name: string, call: Call): Promise<Dataset | undefined> {
    return this.read(name, call).catch(ignoreMissing);
  }

  /** Like `find`, but reads fewer properties and starts no process. */
  async summary(name: string, call: Call): Promise<DatasetSummary | undefined> {
    // A tombstone is recognised by its guid, and Lua's numbers are too small for one.
    if (looksLikeTombstone(name)) return this.find(name, call);
    try {
      const [summary] = Dataset.parse(rowsOf((await this.evaluate(SUMMARY, name, call)) ?? ''));
      this.lastSummaries.set(call, summary);
      return summary;
    } catch (error) {
      if (!isUnwritable(error)) throw error;
      return this.find(name, call);
    }
  }

  /** The volume as the engine has just seen it in this call, if it has. */
  lastSummary(ref: string, call: Call): DatasetSummary | undefined {
    const summary = this.lastSummaries.get(call);
    return summary?.name === ref && !summary.isInternal ? summary : undefined;
  }

  /** The dataset of a volume that has to exist. */
  async volume(ref: string, call: Call): Promise<Dataset> {
    return this.required(ref, () => this.find(ref, call), call);
  }

  async volumeSummary(ref: string, call: Call): Promise<DatasetSummary> {
    return this.required(ref, () => this.summary(ref, call), call);
  }

  /** Throws unless the pool can be read. Otherwise everything in it would look deleted. */
  async requirePool(name: string, call: Call): Promise<void> {
    const pool = poolOf(name);
    if (isUsable(stateOf(pool))) return;
    const state = (await this.states(call)).get(pool);
    if (state === undefined) {
      throw new Unavailable(`The pool of ${name} is not imported on this node. Run "zpool import ${pool}" there.`);
    }
    if (!isUsable(state)) throw unusable(pool, state);
  }

  /** A listing leaves out a pool that it cannot read, and still succeeds. */
  async requireEveryPool(call: Call): Promise<void> {
    const failed = [...(await this.states(call))].find(([, state]) => !isUsable(state));
    if (failed) throw unusable(...failed);
  }

  /** Trusts "not found" only if the pool was there before and after `look`. A booting node may be importing it. */
  async withPoolCheck<T>(name: string, call: Call, look: () => Promise<T | undefined>): Promise<T | undefined> {
    await this.requirePool(name, call);
    const found = await look();
    if (found === undefined) await this.requirePool(name, call);
    return found;
  }

  /** The health of each imported pool. */
  async states(call: Call): Promise<Map<string, string>> {
    const rows = await this.rows(['zpool', 'list', '-H', '-o', 'name,health'], call);
    return new Map(rows.map(([name = '', state = '']) => [name, state]));
  }

  async run(command: Command, call: Call, options: RunOptions = {}): Promise<string> {
    const pipeTo = options.pipeTo && inHostNamespace(options.pipeTo);
    return (await explained(this.executor.run(inHostNamespace(command), call, { ...options, pipeTo }))).stdout;
  }

  /** ZFS sets them one by one, in no promised order, and keeps those that it could set. */
  async set(name: string, properties: Properties, call: Call): Promise<void> {
    const settings = assignments(properties);
    if (settings.length > 0) await this.run(['zfs', 'set', ...settings, name], call);
  }

  /** Sets a size or a reservation, unless it is that large already. It never lowers one, whoever races with it. */
  async raise(name: string, property: string, value: number, call: Call): Promise<void> {
    const lock = join(this.machine.dataDir, `${poolOf(name)}.lock`);
    const args = [lock, name, property, String(value), ...inHostNamespace(['zfs'])];
    await call.step(`raising the ${property} of ${name}`, () =>
      explained(this.executor.run(['sh', '-c', RAISE, 'zfs', ...args], call)),
    );
  }

  snapshot(name: string, properties: Properties, call: Call): Promise<void> {
    return explained(snapshot(name, properties, call));
  }

  destroySnapshot(name: string, call: Call): Promise<void> {
    return this.destroySnapshots([name], call);
  }

  destroySnapshots(names: readonly string[], call: Call): Promise<void> {
    return explained(destroySnapshots(names, call));
  }

  /** Returns `undefined` if the dataset does not exist or its pool is not imported. */
  async evaluate<Answer>(
    program: ChannelProgram<Answer>,
    name: string,
    call: Call,
    args: Properties = {},
  ): Promise<Answer | undefined> {
    try {
      const text = await runProgram(program.source, program.sync, { ...args, name }, call);
      return text === GONE ? undefined : program.answer.parse(text);
    } catch (error) {
      if (isPoolAbsent(error)) return undefined;
      throw explain(error);
    }
  }

  private async get(properties: string, name: string, call: Call): Promise<WholeDataset> {
    const [dataset] = Dataset.parse(await this.rows(['zfs', 'get', '-Hp', properties, name], call));
    if (!dataset) throw new Unavailable(`ZFS printed nothing about ${name}. See "zpool status" on the node.`);
    return dataset;
  }

  private async required<T extends DatasetSummary>(
    ref: string,
    read: () => Promise<T | undefined>,
    call: Call,
  ): Promise<T> {
    const dataset = isVolumeRef(ref) ? await this.withPoolCheck(ref, call, read) : undefined;
    if (dataset && !dataset.isInternal) return dataset;
    throw new NotFound(`The dataset ${ref} does not exist.`);
  }
}

function unusable(pool: string, state: string): Unavailable {
  return new Unavailable(`The pool ${pool} is ${state}, so nothing in it can be read. See "zpool status ${pool}".`);
}

function rowsOf(text: string): string[][] {
  return text
    .split('\n')
    .filter(Boolean)
    .map((line) => line.split('\t'));
}

function explained<T>(work: Promise<T>): Promise<T> {
  return work.catch((error: unknown) => {
    throw explain(error);
  });
}
