import { z } from 'zod';
import { deletionToOwner, toEveryNode, toOwner } from '../../cluster/routing/routes.js';
import type { Attributes, Topology } from '../../contracts/volume-manager.js';
import type { LockKey } from '../../util/keyed-lock.js';
import type {
  Caller,
  ClassParameters,
  CreateVolumeRequest,
  ForeignRequest,
  GroupSnapshots,
  HandleRequest,
  SizeRange,
  SnapshotInfo,
  Usage,
  VolumeInfo,
} from '../api.js';
import type { Transfers } from '../transfer/api.js';
import { snapshotName, volumeName } from '../volumes/names.js';
import { noAnswer, snapshotInfoSchema, volumeInfoSchema } from './answers.js';
import { capacity, routeCapacity } from './capacity.js';
import { createVolume, routeCreateVolume } from './creation.js';
import { deleteVolume } from './deletion.js';
import type { OperationTable } from './dispatch.js';
import { expandVolume } from './expansion.js';
import { grant, routeGrant, routeWithdraw, withdraw } from './grants.js';
import {
  getVolume,
  listVolumes,
  recordedVolume,
  routeValidateVolume,
  validateClass,
  validateVolume,
} from './inspection.js';
import { modifyVolume } from './modification.js';
import { createPool, routeCreatePool } from './pools.js';
import { createSnapshot, deleteSnapshot, getSnapshot, listSnapshots, routeCreateSnapshot } from './snapshots.js';
import { adoptForeign, inspectForeign, routeAdoptForeign, routeToNamedNode } from './takeover.js';
import { rekeyVolume, trimVolume } from './upkeep.js';

// To add an operation, declare it in `VolumeOperations`, and give it the row in `OPERATIONS` that the compiler then asks for.
// Names, requests and answers travel to nodes through the store, so they are a stored format.

/** The operations that need no particular node. Outsiders only call it. */
export interface Controller extends VolumeOperations, GroupSnapshots, Transfers {}

/** For a `node`-scope back end, each of these runs on the volume's owner. Outsiders only call it. */
export interface VolumeOperations {
  createVolume(request: CreateVolumeRequest, caller?: Caller): Promise<VolumeInfo>;
  getVolume(request: HandleRequest, caller?: Caller): Promise<VolumeInfo>;
  /** Sorted by handle. Volumes in different pools can have one name. */
  listVolumes(caller?: Caller, only?: { readonly name: string }): Promise<VolumeInfo[]>;
  /** Succeeds, and touches nothing, if the volume is gone or is not Hawser's. */
  deleteVolume(request: HandleRequest, caller?: Caller): Promise<void>;
  /** `onNode` says that `Mounts.expand` must follow wherever the volume is staged. */
  expandVolume(
    request: HandleRequest & { readonly size: SizeRange },
    caller?: Caller,
  ): Promise<{ size: number; onNode: boolean }>;
  /**
   * Sets the I/O limits and the back end's mutable parameters that are given, and leaves the others. The volume keeps them.
   * `unenforced` says why a node that has it does not apply its limits now, if one does not.
   */
  modifyVolume(
    request: HandleRequest & { readonly parameters: ClassParameters },
    caller?: Caller,
  ): Promise<{ unenforced?: string }>;
  /** Has the node that has mounted it tell the storage which blocks are free. `bytes` is the most that this can have freed. */
  trimVolume(request: HandleRequest, caller?: Caller): Promise<{ bytes: number }>;
  /**
   * Changes the passphrase of an encrypted volume, in use or not. A key provider gets a new one. Otherwise the secret
   * `encryptionPassphrase` takes the place of `previousEncryptionPassphrase`.
   */
  rekeyVolume(request: HandleRequest, caller?: Caller): Promise<void>;
  /** Says why the volume cannot serve one of these usages, if it cannot. */
  validateVolume(
    request: HandleRequest & { readonly usages: readonly Usage[]; readonly attributes?: Attributes },
    caller?: Caller,
  ): Promise<{ refusal?: string }>;
  /** Throws if a StorageClass or a VolumeSnapshotClass with these parameters would be refused. `driver` is the other driver that it names, if any. */
  validateClass(
    request: { readonly kind: 'volume' | 'snapshot'; readonly parameters?: ClassParameters; readonly driver?: string },
    caller?: Caller,
  ): Promise<void>;
  /** The bytes that new volumes of this class can take in all, and that the largest of them could. */
  capacity(
    request: {
      readonly parameters?: ClassParameters;
      readonly usages?: readonly Usage[];
      readonly topology?: Topology;
    },
    caller?: Caller,
  ): Promise<{ available: number; largest: number }>;

  createSnapshot(
    request: { readonly name: string; readonly volume: string; readonly parameters?: ClassParameters },
    caller?: Caller,
  ): Promise<SnapshotInfo>;
  getSnapshot(request: HandleRequest, caller?: Caller): Promise<SnapshotInfo>;
  /** Sorted by handle. */
  listSnapshots(caller?: Caller): Promise<SnapshotInfo[]>;
  /** Refuses a member of a group, unless that `group` is named. */
  deleteSnapshot(request: HandleRequest & { readonly group?: string }, caller?: Caller): Promise<void>;

  /** Checks that the node could hold the volume, and lets it reach it if the back end has `Grants`. Takes no hold. */
  grant(
    request: HandleRequest & { readonly node: string; readonly usage: Usage; readonly attributes?: Attributes },
    caller?: Caller,
  ): Promise<Attributes>;
  /** Undoes `grant`, for every node if none is named. It proves nothing about the node, so the hold stays. */
  withdraw(request: HandleRequest & { readonly node?: string }, caller?: Caller): Promise<void>;

  /**
   * Says what another driver's handle means, or throws why it could not be served: `NotFound` if that driver made no such
   * thing. A handle of another form is a static volume's. It changes nothing, and the driver need not have been taken over.
   */
  inspectForeign(request: ForeignRequest, caller?: Caller): Promise<{ ref: string; isStatic?: boolean }>;
  /** Makes a volume or a snapshot of a driver that was taken over known by its handle alone. It throws as `inspectForeign` does. */
  adoptForeign(
    request: ForeignRequest,
    caller?: Caller,
  ): Promise<{ readonly volume?: VolumeInfo; readonly snapshot?: SnapshotInfo; readonly pool?: string }>;

  /** A `node`-scope back end needs the `node`. */
  createPool(
    request: {
      readonly name: string;
      readonly node?: string;
      readonly parameters?: ClassParameters;
      readonly devices?: readonly string[];
    },
    caller?: Caller,
  ): Promise<void>;
}

const readsHandle = { subject: ({ handle }: HandleRequest): string => handle };
const changesHandle = { ...readsHandle, locks: ({ handle }: HandleRequest): LockKey[] => [{ key: handle }] };
/** A mount cannot begin before its grant, so a copy gives way to these as it does to the mount. */
const changesAccess = {
  ...readsHandle,
  locks: ({ handle }: HandleRequest): LockKey[] => [{ key: handle, urgent: true }],
};

export const OPERATIONS: OperationTable<VolumeOperations> = {
  createVolume: {
    subject: ({ name }) => name,
    locks: ({ name, origin }) => [
      { key: `name ${volumeName(name)}` },
      ...(origin ? [{ key: origin.handle, shared: origin.kind === 'snapshot' }] : []),
    ],
    run: createVolume,
    route: routeCreateVolume,
    answer: volumeInfoSchema,
  },
  getVolume: { ...readsHandle, run: getVolume, route: toOwner('volume'), answer: volumeInfoSchema },
  listVolumes: {
    isListing: true,
    subject: ({ name }) => name ?? 'all volumes',
    run: listVolumes,
    route: toEveryNode(recordedVolume),
    answer: z.array(volumeInfoSchema),
  },
  deleteVolume: { ...changesHandle, run: deleteVolume, route: deletionToOwner('volume'), answer: noAnswer },
  expandVolume: {
    ...changesHandle,
    run: expandVolume,
    route: toOwner('volume'),
    answer: z.object({ size: z.number(), onNode: z.boolean() }),
  },
  modifyVolume: {
    ...changesHandle,
    run: modifyVolume,
    route: toOwner('volume'),
    answer: z.object({ unenforced: z.string().optional() }),
  },
  trimVolume: { ...readsHandle, run: trimVolume, route: toOwner('volume'), answer: z.object({ bytes: z.number() }) },
  rekeyVolume: { ...changesHandle, run: rekeyVolume, route: toOwner('volume'), answer: noAnswer },
  validateVolume: {
    ...readsHandle,
    run: validateVolume,
    route: routeValidateVolume,
    answer: z.object({ refusal: z.string().optional() }),
  },
  validateClass: {
    subject: () => 'a class',
    run: validateClass,
    route: ({ core, call }, request) => validateClass(core, request, call),
    answer: noAnswer,
  },
  capacity: {
    subject: () => 'a class',
    run: capacity,
    route: routeCapacity,
    answer: z.object({ available: z.number(), largest: z.number() }),
  },
  createSnapshot: {
    subject: ({ name }) => name,
    locks: ({ name, volume }) => [{ key: `name ${snapshotName(name)}` }, { key: volume }],
    run: createSnapshot,
    route: routeCreateSnapshot,
    answer: snapshotInfoSchema,
  },
  getSnapshot: { ...readsHandle, run: getSnapshot, route: toOwner('snapshot'), answer: snapshotInfoSchema },
  listSnapshots: {
    isListing: true,
    subject: () => 'all snapshots',
    run: listSnapshots,
    route: toEveryNode(({ snapshot }) => snapshot),
    answer: z.array(snapshotInfoSchema),
  },
  deleteSnapshot: { ...changesHandle, run: deleteSnapshot, route: deletionToOwner('snapshot'), answer: noAnswer },
  grant: { ...changesAccess, run: grant, route: routeGrant, answer: z.record(z.string(), z.string()) },
  withdraw: { ...changesAccess, run: withdraw, route: routeWithdraw, answer: noAnswer },
  inspectForeign: {
    ...readsHandle,
    run: inspectForeign,
    route: routeToNamedNode,
    answer: z.object({ ref: z.string(), isStatic: z.boolean().optional() }),
  },
  adoptForeign: {
    ...readsHandle,
    run: adoptForeign,
    route: routeAdoptForeign,
    answer: z.object({
      volume: volumeInfoSchema.optional(),
      snapshot: snapshotInfoSchema.optional(),
      pool: z.string().optional(),
    }),
  },
  createPool: {
    subject: ({ name }) => name,
    locks: () => [{ key: 'pools' }],
    run: createPool,
    route: routeCreatePool,
    answer: noAnswer,
  },
};
