import { Executor } from '@hawser/sdk';
import { replace, startEngine } from '@hawser/sdk/engine';
import { MemoryHost } from '../../../packages/sdk/test/rig/memory-host.js';
import { Outage, Process } from '../process.js';
import { resetConnections } from './network.js';
import { BACKENDS, Storage } from './storage.js';

/** A machine with one Hawser, which is a node's agent or a controller. */
export class Machine extends MemoryHost {
  readonly frozen = new Outage();
  readonly cut = new Outage();
  process;

  constructor(
    private readonly world,
    node,
    readonly role,
    private readonly address,
  ) {
    super(node, new Storage(world, node));
  }

  reaches(target) {
    return target !== 'api' || !(this.cut.on || this.world.api.down.on);
  }

  kill() {
    this.process.kill();
    resetConnections(this.address);
  }

  async start() {
    if (this.process?.dead === false) return;
    const { world } = this;
    const process = (this.process = new Process(world, this, this.node));
    const say = (message, fields) => process.dead || world.trace(`${this.node}: ${message} ${fields?.error ?? ''}`);
    const isRoutine = (name) => name === 'usage' || !world.isUnderWay;
    const host = this.replacements(this.role, (name, effect) => process.step(name, 'host', effect, isRoutine(name)));
    process.engine = await startEngine({
      backend: BACKENDS[world.backend],
      dataDir: '/data',
      store: world.api.storeFor(process),
      transferAddress: this.address,
      moveOrchestrator: world.orchestratorFor(process),
      log: { debug: () => undefined, info: say, warn: say, error: say },
      replacements: [
        ...host.filter(({ token }) => token !== Executor),
        replace(Executor, { run: (...args) => this.storage.run(process, ...args) }),
        replace(Process, process),
      ],
    });
    if (process.dead) process.kill();
  }
}
