export { copyVolume } from './copying.js';
export { exportVolume } from './exporting.js';
export { importVolume } from './importing.js';
export { TransferKeeper } from './keeper.js';
export { cancelMove, getMove, moveVolume } from './moves.js';
export { rollBackVolume } from './rollback.js';
