// How fast a volume moves to another node. MOVE_PARTS=local leaves out ZFS, which needs two guests.
import { measureLocalMoves } from './move-local.js';
import { measureZfsMoves } from './move-zfs.js';

const PARTS = { local: measureLocalMoves, zfs: measureZfsMoves };

export default async function () {
  const figures = {};
  for (const part of process.env.MOVE_PARTS?.split(',') ?? Object.keys(PARTS)) figures[part] = await PARTS[part]();
  return figures;
}
