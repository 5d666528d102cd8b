import { Unsupported } from '@hawser/sdk';
import type { Controller, Engine, Hold, Job, Mounts } from '@hawser/sdk/engine';
import type {
  AdminDefinition,
  Description,
  Hold as HoldMessage,
  Job as JobMessage,
} from './generated/hawser/v1/admin.js';
import { kindOf, required } from './requests.js';
import type { Handlers } from './server.js';
import type { Sparse } from './service.js';
import { transferHandlers } from './transfers.js';

/**
 * Marks a mount made with `hawser volume mount`, which would otherwise look like one by an orchestrator that names no
 * pods. It is not a valid Kubernetes namespace, so no pod can have it.
 */
const MANUAL_MOUNT_NAMESPACE = 'hawser.dev/by-hand';

export function adminHandlers(
  engine: Engine,
  version: string,
  registrations: () => Pick<Description, 'kubelet' | 'takenOver'>,
): Handlers<AdminDefinition> {
  const { abilities, holds, jobs, machine } = engine;
  const missingRole = (role: string): never => {
    throw new Unsupported(`This Hawser runs as a ${machine.role} only. Use the endpoint of a ${role}.`);
  };
  const controller = (): Controller => engine.controller ?? missingRole('controller');
  const mounts = (): Mounts => engine.mounts ?? missingRole('node');

  return {
    describe: () => ({
      backend: engine.name,
      version,
      scope: engine.scope,
      role: machine.role,
      node: machine.node,
      bootId: machine.bootId,
      privileged: machine.privileged,
      sharedStore: engine.store.shared,
      fencing: abilities.fencing,
      ...registrations(),
    }),
    getHealth: () => engine.health(),
    listOperations: () => ({ operations: engine.operations() }),
    listNodes: async (_request, caller) => ({ nodes: await engine.nodes.list(caller) }),

    async listHolds({ handle, node }, caller) {
      const byNode = node === undefined ? undefined : { node };
      return { holds: (await holds.list(handle === undefined ? byNode : { handle }, caller)).map(markManualMounts) };
    },

    fence: ({ key, token, reason }, caller) =>
      holds.revoke(
        { key: required(key, 'key'), token: required(token, 'token'), reason: required(reason, 'reason') },
        caller,
      ),

    listJobs: async (_request, caller) => ({ jobs: (await jobs.list(caller)).map(toJobMessage) }),
    getJob: async ({ id }, caller) => ({ job: toJobMessage(await jobs.get(required(id, 'id'), caller)) }),
    cancelJob: ({ id }, caller) => jobs.cancel(required(id, 'id'), caller),

    getVolume: ({ handle, secrets }, caller) =>
      controller().getVolume({ handle: required(handle, 'handle') }, { ...caller, secrets }),
    listVolumes: async (_request, caller) => ({ volumes: await controller().listVolumes(caller) }),
    findVolumes: async ({ name }, caller) => ({
      volumes: await controller().listVolumes(caller, { name: required(name, 'name') }),
    }),
    listSnapshots: async (_request, caller) => ({
      snapshots: abilities.snapshots ? await controller().listSnapshots(caller) : [],
    }),

    modifyVolume: ({ handle, parameters, secrets }, caller) =>
      controller().modifyVolume({ handle: required(handle, 'handle'), parameters }, { ...caller, secrets }),
    trimVolume: ({ handle, secrets }, caller) =>
      controller().trimVolume({ handle: required(handle, 'handle') }, { ...caller, secrets }),
    rekeyVolume: ({ handle, secrets }, caller) =>
      controller().rekeyVolume({ handle: required(handle, 'handle') }, { ...caller, secrets }),
    createGroupSnapshot: ({ name, volumes, parameters, secrets }, caller) =>
      controller().createGroupSnapshot(
        { name: required(name, 'name'), volumes: required(volumes, 'volumes'), parameters },
        { ...caller, secrets },
      ),
    getGroupSnapshot: ({ handle, secrets }, caller) =>
      controller().getGroupSnapshot({ handle: required(handle, 'handle') }, { ...caller, secrets }),
    deleteGroupSnapshot: ({ handle, secrets }, caller) =>
      controller().deleteGroupSnapshot({ handle: required(handle, 'handle') }, { ...caller, secrets }),
    inspectForeign: ({ driver, kind, handle, attributes, node, failover, secrets }, caller) =>
      controller().inspectForeign(
        {
          driver: required(driver, 'driver'),
          kind: kindOf(kind),
          handle: required(handle, 'handle'),
          attributes,
          node,
          failover: failover ? 'auto' : undefined,
        },
        { ...caller, secrets },
      ),
    validateClass: ({ kind, parameters, driver }, caller) =>
      controller().validateClass({ kind: kindOf(kind), parameters, driver }, caller),
    ...transferHandlers(controller),

    async mount({ handle, path, readOnly, block, mountFlags, attributes, secrets }, caller) {
      const pod = { uid: required(path, 'path'), namespace: MANUAL_MOUNT_NAMESPACE };
      const request = { handle, path, readOnly, usage: { block, mountFlags }, attributes, pod };
      await mounts().mount(request, { ...caller, secrets });
    },
    unmount: ({ path }, caller) => mounts().unmount({ path: required(path, 'path') }, caller),
    grow: ({ handle, size, secrets }, caller) =>
      mounts()
        .expand({ handle: required(handle, 'handle'), size }, { ...caller, secrets })
        .then(() => ({})),
  };
}

function toJobMessage({ progress, ...job }: Job): JobMessage {
  return { ...job, doneBytes: progress?.done, totalBytes: progress?.total };
}

function markManualMounts(hold: Hold): Sparse<HoldMessage> {
  const holders = hold.holders.map((holder) => ({
    ...holder,
    pods: holder.pods.map((pod) =>
      pod.namespace === MANUAL_MOUNT_NAMESPACE ? { ...pod, namespace: undefined, byHand: true } : pod,
    ),
  }));
  return { ...hold, holders };
}
