import { lstat, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { inject } from '../../backend/inject.js';
import type { Finding } from '../../contracts/abilities.js';
import type { Call } from '../../contracts/call.js';
import { messageOf, undefinedIfMissing } from '../../errors.js';
import { abortable } from '../../util/time.js';
import { type Command, Executor, type RunOptions, type RunResult, environment } from '../executor.js';
import { Sysfs } from './sysfs.js';

const INIT_ROOT = '/proc/1/root';

/** iscsiadm must be of iscsid's version, and reaches it by a socket that belongs to a network namespace. */
const ENTER_HOST = ['nsenter', '--target=1', '--mount', '--net', '--'] as const;

/** The host's own programs and files, also from a container that shares its processes. */
export class HostSystem {
  private knownRoot?: Promise<string>;
  private readonly loadable = new Set<string>();

  constructor(
    @inject(Executor) private readonly executor: Executor,
    @inject(Sysfs) readonly sysfs: Sysfs,
  ) {}

  async run(command: Command, call: Call, options?: RunOptions): Promise<RunResult> {
    const inContainer = (await this.root()) === INIT_ROOT;
    return this.executor.run(inContainer ? [...ENTER_HOST, ...command] : command, call, options);
  }

  /**
   * Writes to an attribute in sysfs, unless it has gone. The kernel may wait for a dead target before it answers, and
   * cannot be interrupted. So a process does the waiting, and not one of Node's four threads.
   */
  async tell(attribute: string, value: string, call: Call): Promise<void> {
    const told = this.run(['tee', join(this.sysfs.root, attribute)], call, { input: `${value}\n` });
    await abortable(told, call.signal).catch(async (error: unknown) => {
      if (call.signal.aborted || (await this.sysfs.instance(attribute))) throw error;
    });
  }

  async readFile(path: string): Promise<string | undefined> {
    return readFile(join(await this.root(), path), 'utf8').catch(undefinedIfMissing);
  }

  async loadModule(name: string, call: Call): Promise<void> {
    if (!(await this.sysfs.instance(`module/${name}`))) await this.run(['modprobe', name], call);
  }

  async checkModule(name: string, call: Call): Promise<Finding> {
    const known = this.loadable.has(name) || (await this.sysfs.instance(`module/${name}`)) !== undefined;
    const problem = known ? '' : await this.run(['modprobe', '--dry-run', name], call).then(() => '', messageOf);
    call.signal.throwIfAborted();
    if (!problem) this.loadable.add(name);
    return finding(`kernel module ${name}`, !problem && 'The host has it.', {
      detail: `The host cannot load the module ${name} (${problem}).`,
      remedy: "Install the kernel's extra modules on the host.",
    });
  }

  async checkProgram(name: string, itsPackage: string): Promise<Finding> {
    let found;
    for (const folder of environment({}).PATH?.split(':') ?? []) {
      // Not `stat`, which would follow a link into the container's files.
      if (await lstat(join(await this.root(), folder, name)).catch(() => undefined)) found ??= join(folder, name);
    }
    return finding(name, found, {
      detail: `The host has no ${name}.`,
      remedy: `Install ${itsPackage} on the host. A container must be privileged, and share the host's processes.`,
    });
  }

  /** Where this process sees the host's files. */
  protected root(): Promise<string> {
    return (this.knownRoot ??= Promise.all([stat('/'), stat(INIT_ROOT)]).then(
      ([own, init]) => (own.dev === init.dev && own.ino === init.ino ? '/' : INIT_ROOT),
      () => '/', // Whoever may not look at init's root may not enter it either.
    ));
  }
}

/** All is well if there is something `found` to show. */
export function finding(
  check: string,
  found: string | false | undefined,
  otherwise: Pick<Finding, 'detail' | 'remedy'>,
): Finding {
  return found ? { check, status: 'ok', detail: found } : { check, status: 'failure', ...otherwise };
}
