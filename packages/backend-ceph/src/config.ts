import { z } from '@hawser/sdk';

export const RBD_MOUNTERS = ['krbd', 'rbd-nbd', 'qemu-storage-daemon'] as const;
export const CEPHFS_MOUNTERS = ['kernel', 'fuse'] as const;

/** ceph-csi and Rook have other names for the kernel's client. */
export const rbdMounter = z
  .string()
  .transform((name) => (name === 'rbd' || name === 'kernel' ? 'krbd' : name))
  .pipe(z.enum(RBD_MOUNTERS));

export const USER = /^\w[\w.@-]*$/;

const path = z.string().min(1).optional();

export const configSchema = z.object({
  /** A ceph.conf, which describes the cluster `default`. */
  configFile: path,
  /** More clusters, in the format of ceph-csi's config.json. A change needs no restart. */
  clustersFile: path,
  /** Maps a mirrored peer's cluster and pools to local ones, in the format of ceph-csi's cluster-mapping.json. */
  clusterMappingFile: path,
  user: z
    .string()
    .transform((name) => name.replace(/^client\./, ''))
    .pipe(z.string().regex(USER, 'it is not the name of a Ceph user'))
    .default('admin'),
  /** Holds the user's key, bare or as a keyring. */
  keyFile: path,
  /** A mounted Secret with `userID` and `userKey`. */
  secretDir: path,
  mounter: rbdMounter.optional(),
  cephfsMounter: z.enum(CEPHFS_MOUNTERS).optional(),
  /** ceph-csi's `--instanceid`, which is part of the names in its journal. */
  csiInstance: z
    .string()
    .regex(/^\w[\w.-]*$/)
    .optional(),
});

export type Config = z.infer<typeof configSchema>;
