import type { Container } from '../backend/container.js';
import type { Service } from '../contracts/service.js';
import type { Store } from '../contracts/store.js';
import type { Controller, Nodes } from '../engine/api.js';
import type { Background } from '../engine/background.js';
import { LocalController } from '../engine/controller/local-controller.js';
import type { Core } from '../engine/core.js';
import { Unsupported } from '../errors.js';
import type { Events } from '../events.js';

export interface Context {
  readonly core: Core;
  readonly container: Container;
  readonly store: Store;
  readonly events: Events;
  readonly background: Background;
}

export function joinCluster({ core }: Context): {
  controller: Controller;
  nodes: Nodes;
  register: (service: Service) => void;
} {
  const { machine, inventory, operations } = core;
  return {
    controller: new LocalController(core, () => Promise.resolve([machine.node])),
    nodes: {
      list: (caller) =>
        operations.run({ name: 'listNodes', subject: 'all nodes' }, caller, async (call) => [
          {
            ...(await inventory.report(call)),
            name: machine.node,
            topology: await inventory.topology(call),
            addresses: [],
            disks: [],
          },
        ]),
    },
    register: () => {
      throw new Unsupported('Services are not available yet.');
    },
  };
}
