package example.classify

import crossdeploy.runtime.Frame
import crossdeploy.runtime.Model

/** Returns the likeliest class. The model itself knows how to crop, resize and normalise a frame. */
fun Model.classify(frame: Frame): String {
    setImage(0, frame)
    run()
    val scores = getFloats(0)
    return labels[scores.indices.maxBy { scores[it] }]
}
