import type { Call } from '../../contracts/call.js';
import { AlreadyExists, InvalidArgument, Unavailable } from '../../errors.js';
import { digest } from '../../util/digest.js';
import type { Caller, GroupSnapshotInfo, GroupSnapshots, SnapshotInfo } from '../api.js';
import type { ControllerCore } from '../core.js';
import type { Operation } from '../operations/operation.js';
import { notFound } from '../volumes/catalog.js';
import { readSnapshotClass } from '../volumes/class-parameters.js';
import { groupHandle } from '../volumes/handle.js';
import { snapshotName } from '../volumes/names.js';
import { SnapshotAttempts } from './attempts.js';
import { whileStill } from './freezing.js';
import { MemberRemoval } from './member-removal.js';
import { requestDigest } from './retries.js';
import type { VolumeOperations } from './table.js';

// A group is made of the controller's other operations, so its members may be on any nodes. It has no record of its own:
// its members have it in their labels.

const MAX_MEMBERS = 100;

/** For one member, which is a whole copy on some back ends. Nothing is frozen if it takes that long. */
const MEMBER_MS = 3600_000;

type CreateRequest = Parameters<GroupSnapshots['createGroupSnapshot']>[0];

/** The handle that a group of this name has, or would have. It lets a caller delete a group whose creation got no answer. */
export function groupSnapshotHandle(backend: string, name: string): string {
  return groupHandle(backend, groupId(name));
}

function groupId(name: string): string {
  return snapshotName(name).slice('snap-'.length);
}

export function groupSnapshotsOf(core: ControllerCore, controller: VolumeOperations): GroupSnapshots {
  const { backend, operations } = core;
  const prefix = groupHandle(backend.name, '');
  return {
    createGroupSnapshot: async (request, caller) => {
      const id = groupId(request.name);
      const spec = { name: 'createGroupSnapshot', subject: request.name, locks: [{ key: prefix + id }], request };
      return operations.run(spec, caller, (operation) => createGroup(core, controller, id, request, operation));
    },

    getGroupSnapshot: ({ handle, snapshots = [] }, caller) =>
      operations.run({ name: 'getGroupSnapshot', subject: handle }, caller, async (call) => {
        const members = handle.startsWith(prefix) ? await attemptsAt(core, controller, handle).confirmed(call) : [];
        if (members.length === 0) return notFound('Group snapshot', handle);
        refuseMismatch(handle, members, snapshots, members.length !== new Set(snapshots).size);
        return describe(handle, members);
      }),

    deleteGroupSnapshot: (request, caller) => {
      const { handle, snapshots = [] } = request;
      return operations.run(
        { name: 'deleteGroupSnapshot', subject: handle, locks: [{ key: handle }], request },
        caller,
        async (call) => {
          if (!handle.startsWith(prefix)) return;
          const attempts = attemptsAt(core, controller, handle);
          // After a deletion that was cut short, the caller knows more members than are left.
          refuseMismatch(handle, await attempts.confirmed(call), snapshots, false);
          await removalOf(core, controller, handle).resume(call);
          await attempts.removeAll(call);
        },
      );
    },
  };
}

async function createGroup(
  core: ControllerCore,
  controller: VolumeOperations,
  id: string,
  request: CreateRequest,
  operation: Operation,
): Promise<GroupSnapshotInfo> {
  const { backend, catalog } = core;
  const { name, parameters = {} } = request;
  const [handle, volumes] = [groupHandle(backend.name, id), request.volumes.toSorted()];
  catalog.ability('snapshots', 'take snapshots');
  if (volumes.length === 0 || volumes.length > MAX_MEMBERS || new Set(volumes).size < volumes.length)
    throw new InvalidArgument(`Group snapshot ${name} needs from 1 to ${MAX_MEMBERS} volumes, each named once.`);
  const { freeze } = readSnapshotClass(parameters, backend.snapshotParameters);
  if (freeze === 'never')
    throw new InvalidArgument('A group is of one instant only if it is frozen. Remove "freeze: never".');

  // The members' names tell a retry from another request with the same name.
  const stem = `group-${digest(id + requestDigest(parameters, volumes), 12)}`;
  const keyOf = async (volume: string): Promise<string> => {
    const { key, node = '' } = await controller.getVolume({ handle: volume }, callerOf(operation));
    if (key === undefined)
      throw new Unavailable(`Node ${node} has volume ${volume}, and runs an older Hawser. Upgrade it.`);
    return key;
  };
  await removalOf(core, controller, handle).resume(operation);
  // It goes on without its caller, since only it can remove what it has made.
  const members = await operation.longRunning('taking the snapshots', () =>
    attemptsAt(core, controller, handle).run(operation, async (attempt, effect) =>
      whileStill(
        core,
        await Promise.all(volumes.map(keyOf)),
        freeze === 'require' ? 0 : 1,
        operation,
        async ({ limitMs }) => {
          const taking = volumes.map((volume, at) => {
            const member = {
              name: `${stem}-${attempt}-${at + 1}`,
              volume,
              parameters,
              member: { group: id, groupName: name, attempt, limitMs },
            };
            return effect(
              controller.createSnapshot(member, { ...callerOf(operation), timeoutMs: limitMs ? undefined : MEMBER_MS }),
            );
          });
          await Promise.allSettled(taking);
          return Promise.all(taking);
        },
      ),
    ),
  );
  if (members.length !== volumes.length || !members.every((member) => member.name.startsWith(stem)))
    throw new AlreadyExists(
      `Group snapshot ${name} exists, of other volumes or with other parameters. Choose another name.`,
    );
  return describe(handle, members);
}

function attemptsAt(core: ControllerCore, controller: VolumeOperations, handle: string): SnapshotAttempts {
  return new SnapshotAttempts(core, handle, {
    list: async (call) => (await controller.listSnapshots(callerOf(call))).filter(({ group }) => group === handle),
    remove: (snapshot, call) => removalOf(core, controller, handle).remove(snapshot.handle, call),
  });
}

function removalOf(core: ControllerCore, controller: VolumeOperations, group: string): MemberRemoval {
  return new MemberRemoval(core, group, (handle, call) => controller.deleteSnapshot({ handle, group }, callerOf(call)));
}

function refuseMismatch(
  handle: string,
  members: readonly SnapshotInfo[],
  named: readonly string[],
  differs: boolean,
): void {
  if (named.length === 0 || (!differs && members.every((member) => named.includes(member.handle)))) return;
  throw new InvalidArgument(
    `Group snapshot ${handle} has other members than those named: ${members.map((member) => member.handle).join(', ')}.`,
  );
}

function describe(handle: string, members: readonly SnapshotInfo[]): GroupSnapshotInfo {
  const [createdAt = ''] = members.map((member) => member.createdAt).sort();
  return { handle, snapshots: members.toSorted((a, b) => (a.volume < b.volume ? -1 : 1)), createdAt };
}

function callerOf({ signal, secrets }: Call): Caller {
  return { signal, secrets };
}
