package example.classify

import android.app.Activity
import android.graphics.BitmapFactory
import android.os.Bundle
import android.view.Gravity
import android.widget.TextView
import crossdeploy.runtime.Frame
import crossdeploy.runtime.Model
import kotlin.concurrent.thread

class MainActivity : Activity() {
    override fun onCreate(savedInstanceState: Bundle?) {
        super.onCreate(savedInstanceState)
        val answer = TextView(this).apply { gravity = Gravity.CENTER }
        setContentView(answer)
        thread {
            val photo = assets.open("cat.png").use { BitmapFactory.decodeStream(it) }
            val label = Model.open("mobilenet").use { it.classify(Frame.fromBitmap(photo)) }
            runOnUiThread { answer.text = label }
        }
    }
}
